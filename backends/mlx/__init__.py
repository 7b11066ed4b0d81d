"""The ops in MLX, and other model families through mlx-lm."""
