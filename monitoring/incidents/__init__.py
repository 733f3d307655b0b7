"""The event timeline of a time range, and incidents that preserve its evidence."""
