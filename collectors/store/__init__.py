"""The series store: recent samples in SQLite, history in RRD files, and one reader over both."""
