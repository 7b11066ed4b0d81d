"""Embedding models and cross-encoders: an encoder on our ops, then a head on the host."""
