"""The analysis of a long path over one day, on a large campus."""
