"""A compiled graph, called through AOTInductor's C interface.

torch's loader holds the GIL during a run, so two threads could not run at once.
The interface is that of `torch/csrc/inductor/aoti_runtime/interface.h`.
"""

import ctypes
import os
from collections.abc import Sequence
from ctypes import PYFUNCTYPE, byref, c_char_p, c_size_t, c_void_p, py_object
from pathlib import Path

import torch
from torch import Tensor

Handle = int  # The address of a C++ tensor. Its receiver must free or forward it.

_get_address = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_create_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def to_handles(tensors: Sequence[Tensor]) -> list[Handle]:
    # Compiled code assumes that its inputs are contiguous.
    capsules = torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors([t.contiguous() for t in tensors])
    return [_get_address(capsule, None) for capsule in capsules]


def to_tensors(handles: Sequence[Handle]) -> list[Tensor]:
    capsules = [_create_capsule(handle, None, None) for handle in handles]
    return torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs(capsules)


class OutputHandles:
    """Owns a run's output handles. Saved activations are forwarded without becoming tensors."""

    def __init__(self, count: int) -> None:
        self.handles = (c_size_t * count)()

    @property
    def is_released(self) -> bool:
        return not self.handles[-1]

    def release_handles(self, start: int = 0, end: int | None = None) -> list[Handle]:
        released = self.handles[start:end]
        self.handles[start:end] = [0] * len(released)
        return released

    def __del__(self) -> None:
        if remaining := list(filter(None, self.handles[:])):
            to_tensors(remaining)


class AotiLibrary:
    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path))
        self.container, self.output_count = c_void_p(), c_size_t()
        concurrent_run_count = c_size_t(1 + (os.cpu_count() or 1))
        self._call_function(
            "CreateWithDevice", byref(self.container), concurrent_run_count, b"cpu", None
        )
        self._call_function("GetNumOutputs", self.container, byref(self.output_count))

    def _call_function(self, function: str, *arguments: object) -> None:
        if getattr(self.library, f"AOTInductorModelContainer{function}")(*arguments):
            raise RuntimeError(
                f"AOTInductorModelContainer{function} failed. See stderr for the cause."
            )

    def __call__(self, inputs: list[Handle]) -> OutputHandles:
        handles, results = (c_size_t * len(inputs))(), OutputHandles(self.output_count.value)
        handles[:] = [*inputs]
        arrays = handles, c_size_t(len(inputs)), results.handles, self.output_count
        with torch._C._DisableAutocast():  # The casts are compiled in.
            self._call_function("Run", self.container, *arrays, None, None)
        return results
