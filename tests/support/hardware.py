"""The backends that this machine can run. Real CUDA and Metal are picked up where present."""

from importlib.util import find_spec

import pytest
import torch

HAS_MLX = all(map(find_spec, ("mlx", "mlx_lm")))

BACKENDS = {
    "cpu": {"backend": "cpu"},
    "torch": {"backend": "torch", "device": "cpu"},
    "mlx": {"backend": "mlx"},  # on Metal, if there is one
}
if torch.cuda.is_available():
    BACKENDS["cuda"] = {"backend": "torch", "device": "cuda"}


def flags_for(on):
    if on == "mlx" and not HAS_MLX:
        pytest.skip("MLX is not installed")
    return BACKENDS[on]
