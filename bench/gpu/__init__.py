"""The GPU kernels' proof. It needs no download, and only torch, Triton, NumPy and our backends."""
