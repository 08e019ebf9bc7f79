"""Whole clouds: the embedded one, and the demo that runs on it."""
