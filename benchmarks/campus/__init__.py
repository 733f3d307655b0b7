"""A whole campus on one `peakhold serve`, in real time."""
