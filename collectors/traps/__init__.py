"""Decoding of SNMP traps and informs with pysnmp."""
