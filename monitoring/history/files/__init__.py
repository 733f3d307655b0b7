"""Reads the files in which other monitors store their rates."""
