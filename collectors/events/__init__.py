"""Anomaly detection and threshold evaluation on samples as they arrive."""
