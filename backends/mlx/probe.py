"""What MLX can do on this machine, and the limits that we set on it."""

import mlx.core as mx

POOL_BYTES = 512 * 2**20  # left alone, the pool of freed buffers grows with each new shape


def prepare(*, wire_memory: bool) -> str:
    """Returns the name of the device."""
    mx.set_cache_limit(POOL_BYTES)
    if not mx.metal.is_available():
        return "cpu" if mx.default_device() == mx.Device(mx.cpu) else "gpu"
    if wire_memory:
        mx.set_wired_limit(_working_set())
    return "metal"


def free_memory() -> int | None:
    """What is left of the working set that Metal recommends."""
    if not mx.metal.is_available():
        return None
    return max(1, _working_set() - mx.get_active_memory())


def _working_set() -> int:
    return int(mx.device_info()["max_recommended_working_set_size"])
