"""Faster float32 matrix products on AMD processors, where MKL does not use AVX-512."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

MIN_MATRIX_WIDTH = 48  # Below this, oneDNN's call overhead cancels its speedup.


@contextmanager
def use_onednn() -> Iterator[None]:
    """Dispatch float32 matrix products to oneDNN.

    torch does so only if `fp32_precision` allows bfloat16. Without AMX, oneDNN still uses float32.
    """
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous_precision, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = previous_precision


@cache
def _supports_float32_onednn() -> bool:
    """Return True on an AMD processor with AVX-512 where oneDNN keeps float32 precision."""
    capabilities = torch.cpu.get_capabilities()
    if "AMD" not in capabilities.get("cpu_name", "") or not capabilities.get("avx512_bf16"):
        return False
    # bfloat16 would round these values to 1.
    matrix = torch.full((256, 256), 1 + 2**-12, dtype=torch.float32)
    with use_onednn():
        return torch.equal(matrix @ torch.eye(256).to(matrix), matrix)


def is_onednn_faster(parameters: Sequence[Tensor]) -> bool:
    """Return True if oneDNN speeds up the matrix products of a model with `parameters`."""
    has_wide_matrix = any(p.ndim >= 2 and min(p.shape[-2:]) >= MIN_MATRIX_WIDTH for p in parameters)
    return has_wide_matrix and parameters[0].is_cpu and _supports_float32_onednn()
