"""Workloads and measurements that need no cloud."""
