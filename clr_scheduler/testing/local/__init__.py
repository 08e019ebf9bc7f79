"""A real OpenStack cloud with QEMU guests, on one machine."""
