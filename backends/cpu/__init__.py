"""The ops on our own batch-invariant kernels."""
