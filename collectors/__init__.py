"""SNMP collection and time-series storage. This package does not import Django."""
