"""Decodes NetFlow v5 and v9, IPFIX and sFlow datagrams into records."""
