"""Thousands of simulated ports, with a responder that is fast enough not to be the bottleneck."""
