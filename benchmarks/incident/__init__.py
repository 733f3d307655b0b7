"""The event timeline, over 50,000 ports and a month of anomalies."""
