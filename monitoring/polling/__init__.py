"""Connects the poller to the inventory, and provides temporary fast polling."""
