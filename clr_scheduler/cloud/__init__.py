"""Read a live cloud or its snapshot, and the scheduler's settings."""
