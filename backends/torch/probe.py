"""What torch can do on this machine."""

import torch


def prepare(threads: int) -> None:
    torch.set_num_threads(threads)
    # cuDNN's attention builds a plan for each new length of keys, which is each token.
    torch.backends.cuda.enable_cudnn_sdp(False)


def device_fault(device: str) -> str | None:
    """A build may list a card that it has no kernels for, so this computes something."""
    try:
        torch.ones(2, device=device).sum().item()
    except Exception as fault:
        return str(fault).strip().partition("\n")[0]
    return None


def card_name(device: str) -> str:
    return torch.cuda.get_device_name(device)


def default_dtype(device: str, *, needs_range: bool) -> str:
    kind = torch.device(device).type
    if kind == "cpu":
        return "float32"
    if kind != "cuda" or torch.cuda.get_device_capability(device)[0] >= 8:
        return "bfloat16"
    return "float32" if needs_range else "float16"


def free_memory(device: str) -> int | None:
    """None where the device uses the host's memory."""
    if torch.device(device).type != "cuda":
        return None
    torch.cuda.empty_cache()
    return int(torch.cuda.mem_get_info(device)[0])
