"""A popular share under load, and a client that sends uncacheable requests."""
