"""What tenants run: shared deployments and verified MapReduce."""
