"""Ports polled and stored for each second of CPU."""
