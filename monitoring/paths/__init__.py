"""Resolves a traceroute to monitored links, and reports their available bandwidth."""
