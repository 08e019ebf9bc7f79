"""Virtual systems: what a cloud advertises, and gateways between clouds."""
