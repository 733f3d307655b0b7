"""Benchmarks of Peakhold against comparable tools. See docs/performance.md."""
