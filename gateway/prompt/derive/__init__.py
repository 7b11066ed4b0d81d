"""What a model writes, learnt at load from how its chat template renders sample replies."""
