"""Backups, retention, moving the database, and diagnostics."""
