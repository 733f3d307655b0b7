"""Data integrity while processes are killed, the disk fills and the clock steps."""
