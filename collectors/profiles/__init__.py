"""Vendor profiles: TOML files that declare sensors and vendor-specific counters."""
