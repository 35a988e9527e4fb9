"""Apple's MPS device, which lacks the float64 that total energies need."""

from typing import Any

import torch


def fall_back_from_mps(strategy: Any) -> bool:
    """If `strategy` selected MPS, switch it to the CPU and return True."""
    if strategy.root_device.type != "mps":
        return False
    from lightning.pytorch.accelerators import CPUAccelerator

    strategy.accelerator, strategy._root_device = CPUAccelerator(), torch.device("cpu")
    return True
