"""The Numba kernels. Only the build process imports them; the server loads their object code.

Every output element has one fixed order of addition. Its bits cannot depend on the other rows,
on the shape of a tile, or on the thread that computes it.
"""
