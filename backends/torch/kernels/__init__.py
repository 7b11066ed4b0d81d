"""The ops as Triton kernels, for NVIDIA cards.

Each output has one order of addition, which depends only on the model's shapes. So a row's bits
are the same alone, in any batch and in any chunk. There are no atomics, and nothing is autotuned.

Rows are [parts, rows, width], and their value is the sum of the parts. A product leaves one
float32 part for each split of its inputs, and the kernel that reads it adds them up. Some
columns of rows are a view of them, which most kernels read by its stride.
"""
