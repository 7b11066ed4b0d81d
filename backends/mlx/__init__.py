"""The ops in MLX."""
