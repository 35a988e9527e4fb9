"""Device selection, and transfers to a device."""

import re

import torch

from zoo.errors import ConfigError


def parse_device(name: str | torch.device) -> torch.device:
    match = re.fullmatch(r"cpu|(?:cuda|gpu)(?::(\d+))?", str(name).lower())
    if not match:
        raise ConfigError("device", f"must be cpu, cuda or cuda:INDEX, not {name!r}.")
    if match[0] != "cpu" and int(match[1] or 0) >= (count := torch.cuda.device_count()):
        raise ConfigError("device", f"is {name!r}, but torch finds {count or 'no'} CUDA devices.")
    return torch.device(match[0].replace("gpu", "cuda"))


def copy_to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy the host `tensor` to `device` asynchronously, through pinned memory."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
