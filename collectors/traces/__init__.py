"""Parsing, comparing and running traceroutes."""
