"""Metal kernels of our own. A row's result never depends on the other rows of its launch.

A .metal file is the body of a kernel: MLX writes the signature, from the names in `launch.py`.
Sums are float32, in a fixed order, and each multiply-add is an explicit `fma`, so that the
compiler has no choice of rounding.
"""
