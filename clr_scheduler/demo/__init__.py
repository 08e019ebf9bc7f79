"""The demos: placement, labels and gateways on the embedded cloud."""
