"""Shares: selected links and paths, published to users outside the NOC."""
