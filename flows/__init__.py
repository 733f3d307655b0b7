"""Flow collection, storage and queries, independent of Django."""
