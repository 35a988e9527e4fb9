"""Control of mixed precision."""

import torch
from torch import Tensor


def disable_autocast(tensor: Tensor) -> torch.autocast:
    """Return a context manager that disables autocast on the device of `tensor`."""
    return torch.autocast(tensor.device.type, enabled=False)


def get_autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """Return the autocast dtype on the device of `tensor`, or None if autocast is disabled."""
    device_type = tensor.device.type
    return torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else None
