"""The documented input limits, tested with bounded memory and time."""
