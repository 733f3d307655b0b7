"""Flow records in Parquet files, and the SQLite catalog that lists them."""
