"""The ops in torch."""
