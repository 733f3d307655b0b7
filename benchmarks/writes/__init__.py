"""Every route that changes something, on a whole campus."""
