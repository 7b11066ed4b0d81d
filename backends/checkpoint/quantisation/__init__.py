"""Quantised weight formats, and quantising at load."""
