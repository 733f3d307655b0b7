"""Importing a thousand files of history."""
