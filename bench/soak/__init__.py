"""Mixed requests on loopback, to a server that is short of memory and has faults injected."""
