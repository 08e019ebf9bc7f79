"""Clouds to test on, and a harness that checks any live cloud."""
