"""The identity of a compiled model, and its files in the cache."""

import json
import platform
import shutil
from dataclasses import asdict, dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Self

import torch

from zoo.backends.compiled.model import CompiledModel, CppModel
from zoo.backends.compiled.triton_model import TritonModel
from zoo.utils.files import get_cache_directory, hash_sources, write_atomically

PACKAGE_DIRECTORY = Path(__file__).parents[2]
TRACED_PACKAGES = ("backends", "nn", "potentials")


@dataclass(frozen=True)
class CompileKey:
    """The cache key of a compiled model. It excludes weights and sizes, so runs can share it."""

    spec: str  # The network's type and options, as JSON.
    is_training: bool
    dtype: str
    autocast_dtype: str | None
    device: str  # With its index, which Triton programs contain.

    @classmethod
    def from_settings(
        cls, spec: str, is_training: bool, *settings: torch.dtype | torch.device | None
    ) -> Self:
        """Create a key from torch's objects for `dtype`, `autocast_dtype` and `device`."""
        dtype, autocast_dtype, device = (str(x or "").removeprefix("torch.") for x in settings)
        return cls(spec, is_training, dtype, autocast_dtype or None, device)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @property
    def uses_triton(self) -> bool:
        return self.device != "cpu"

    @cached_property
    def directory(self) -> Path:
        # Machines that share a home directory may not share an instruction set.
        machine = [platform.libc_ver(), sorted(torch.cpu.get_capabilities().items())]
        if self.uses_triton:
            machine.append(torch.cuda.get_device_name(self.device))
        sources = [hash_sources(PACKAGE_DIRECTORY / name) for name in TRACED_PACKAGES]
        digest = sha256(repr([self.to_json(), machine, sources, torch.__version__]).encode())
        return get_cache_directory("compiled") / digest.hexdigest()[:20]

    @property
    def program_paths(self) -> list[Path]:
        """The forward program, for training the backward one, and for Triton their metadata."""
        names = ["forward", "backward"] if self.is_training else ["forward"]
        if self.uses_triton:
            return [*(self.directory / f"{x}.bin" for x in names), self.directory / "metadata.pt"]
        return [self.directory / f"{name}.so" for name in names]

    @property
    def log_path(self) -> Path:
        return self.directory / "log.txt"

    def load_model(self, paths: list[Path]) -> CompiledModel:
        return TritonModel(paths) if self.uses_triton else CppModel(paths)

    def _compute_checksums(self) -> bytes:
        return b" ".join(sha256(x.read_bytes()).hexdigest().encode() for x in self.program_paths)

    def publish_programs(self, paths: list[Path]) -> None:
        """Copy the programs into the cache, and then their checksums."""
        for path, destination in zip(paths, self.program_paths, strict=True):
            with write_atomically(destination) as temporary:
                shutil.copyfile(path, temporary)
        with write_atomically(self.directory / "checksums.txt") as temporary:
            temporary.write_bytes(self._compute_checksums())

    def is_built(self) -> bool:
        """Return False for a missing or corrupt program, whose loading could crash the process."""
        try:
            return (self.directory / "checksums.txt").read_bytes() == self._compute_checksums()
        except OSError:
            return False
