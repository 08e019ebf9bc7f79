"""The tools that tenants run: shared deployments and verified MapReduce."""
