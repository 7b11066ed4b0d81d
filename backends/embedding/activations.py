"""The activations that sentence-transformers' files name by a class of torch."""

from collections.abc import Callable, Mapping

import numpy as np

from backends.protocol import Floats, LoadError

Function = Callable[[Floats], Floats]


def _sigmoid(x: Floats) -> Floats:
    return np.exp(-np.logaddexp(-x, np.float32(0)))


# The usual ones are in NumPy, since importing torch takes seconds and hundreds of megabytes.
_IN_NUMPY: Mapping[str, Function] = {
    "Identity": lambda x: x,
    "Sigmoid": _sigmoid,
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
}


def activation_named(path: str) -> Function:
    """`path` is like torch.nn.modules.activation.Tanh."""
    name = path.rpartition(".")[2]
    function = (_IN_NUMPY.get(name) or _from_torch(name)) if path.startswith("torch.") else None
    if not function:
        raise LoadError(f"its activation {path} is not one of torch's that takes no arguments")
    return function


def _from_torch(name: str) -> Function | None:
    import torch

    try:
        module = getattr(torch.nn.modules.activation, name)().eval().requires_grad_(False)
    except (AttributeError, TypeError):
        return None
    if hasattr(module, "dim"):  # a softmax, which would guess it with a warning
        module.dim = -1

    def apply(x: Floats) -> Floats:
        y: Floats = module(torch.tensor(x)).numpy()
        return y

    return apply
