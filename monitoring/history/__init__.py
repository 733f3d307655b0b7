"""Import of history from other monitors, and export of link series."""
