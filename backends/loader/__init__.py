"""From a model's name to its checkpoint, and from that to a backend."""
