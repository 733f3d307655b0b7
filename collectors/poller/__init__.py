"""Polls every device on its schedule, and turns counters into samples."""
