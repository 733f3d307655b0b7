"""Import of nfcapd archives, and export of files for nfdump."""
