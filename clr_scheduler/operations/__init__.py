"""What the operator's verbs do, from doctor to rebalance."""
