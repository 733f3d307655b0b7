"""Flow pages, API and commands, and the mapping of flows to devices and links."""
