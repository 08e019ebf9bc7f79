"""Checks of a deployment, each of whose findings names its remedy."""
