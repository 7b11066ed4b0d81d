"""The activations that sentence-transformers' files name by a class of torch, in NumPy."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from backends.protocol import Floats, LoadError

Function = Callable[[Floats], Floats]


def _sigmoid(x: Floats) -> Floats:
    return np.exp(-_softplus(-x))


def _softplus(x: Floats) -> Floats:
    return np.logaddexp(x, np.float32(0))


def _gelu(x: Floats) -> Floats:
    erf: Floats = np.vectorize(math.erf, [np.float32])(x / math.sqrt(2))
    return x * (1 + erf) / 2


_BY_CLASS: Mapping[str, Function] = {
    "Identity": lambda x: x,
    "Sigmoid": _sigmoid,
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
    "LeakyReLU": lambda x: np.maximum(x, x / 100),
    "ELU": lambda x: np.where(x > 0, x, np.expm1(x)),
    "GELU": _gelu,
    "SiLU": lambda x: x * _sigmoid(x),
    "Softplus": _softplus,
    "Mish": lambda x: x * np.tanh(_softplus(x)),
}


def activation_named(path: str) -> Function:
    """`path` is like torch.nn.modules.activation.Tanh."""
    name = path.rpartition(".")[2]
    if not path.startswith("torch.") or name not in _BY_CLASS:
        known = ", ".join(_BY_CLASS)
        raise LoadError(f"its activation {path} is not supported. Supported, of torch's: {known}")
    return _BY_CLASS[name]
