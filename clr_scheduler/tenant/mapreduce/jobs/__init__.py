"""The built-in jobs, one to a module. ``points`` holds what they share."""
