"""Compiles filters and queries to SQL, which DuckDB runs over the store."""
