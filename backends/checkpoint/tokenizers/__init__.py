"""Tokenizers, from a model's own files."""
