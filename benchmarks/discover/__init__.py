"""Discovery of a campus from one seed, compared with snmpbulkwalk."""
