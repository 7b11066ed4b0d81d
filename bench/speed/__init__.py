"""The speed benchmark: against the fastest peer, and against Stateroom without some feature."""
