"""Devices, ports, sensors and links: their discovery, topology and history."""
