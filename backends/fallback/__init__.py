"""Families that are not ours, through the models of transformers and mlx-lm."""
