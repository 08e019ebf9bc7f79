"""Exact odds, the planner and the simulator. None of them needs a cloud."""
