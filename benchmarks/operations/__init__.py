"""Backup, restore, a change of retention and bulk imports, on a whole campus."""
