"""Scenarios that check the plugin on any cloud, through its public APIs."""
