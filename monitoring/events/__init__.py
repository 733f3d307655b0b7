"""Traps, and the anomalies that are detected in polled samples."""
