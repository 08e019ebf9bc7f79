"""Victims and attackers on the embedded cloud, under four schedulers."""
