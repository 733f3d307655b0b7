"""Flow queries, disk usage and ingest, compared with nfdump and nfcapd."""
