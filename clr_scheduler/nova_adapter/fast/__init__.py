"""clr-nova-scheduler: it builds only the HostStates that a request needs."""
