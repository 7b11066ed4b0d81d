"""The ops in torch, and other model families through transformers."""
