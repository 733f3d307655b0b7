"""The SNMP client: an asyncio wrapper of the system's libnetsnmp."""
