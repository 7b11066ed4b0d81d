"""Our own models: a module for each family, their registry, and the runner that serves them."""
