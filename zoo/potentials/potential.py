"""The interface of a potential, on which targets, training and engines depend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from ase import Atoms
from torch import Tensor, nn

from zoo.backends.protocol import CompileMode
from zoo.data.frames import Subset
from zoo.data.systems import split_structures
from zoo.errors import ZooError
from zoo.potentials.uncertainty import Uncertainty


class Prediction(NamedTuple):
    energy: Tensor  # [systems] eV, always float64
    forces: Tensor  # [atoms, 3] eV/Å
    stress: Tensor | None  # [systems, 3, 3] eV/Å³, positive under tension; 0 without a cell


class Capabilities(NamedTuple):
    """The feature flags of a potential, which callers test instead of its class."""

    # Energies have the zero of the training data. Otherwise each molecule's zero is arbitrary.
    absolute_energies: bool = False
    # It takes SMILES, partial charges and constraints, and so describes any total charge.
    topology: bool = False
    # Its parameters are selected by `train`, and have initial values, scales and bounds.
    parameter_priors: bool = False
    long_range: bool = False  # Atoms beyond the cutoff interact.
    uncertainty: bool = False  # A fit can calibrate an uncertainty model.
    static_shapes: bool = False  # It runs on padded batches without host synchronization.
    openmm: bool = False  # OpenMM can simulate it on the CPU or its own GPU platform.


class Constraints(NamedTuple):
    pairs: np.ndarray  # [constraints, 2] atom indices
    lengths: np.ndarray  # [constraints] Å


class Evaluator(Protocol):
    def predict_with_uncertainty(
        self, atoms: Atoms, stress: bool
    ) -> tuple[Prediction, np.ndarray | None]: ...


class Potential(nn.Module, ABC):
    """An interatomic potential. Outside `no_grad`, its results carry parameter gradients."""

    spec: dict[str, Any]  # Plain values, from which a checkpoint rebuilds it.
    capabilities = Capabilities()
    compile_mode: CompileMode = False
    cutoff: float  # Å
    uncertainty: Uncertainty | None = None  # It is valid only for the weights that were loaded.

    @abstractmethod
    def prepare_structure(self, atoms: Atoms) -> Any:
        """Precompute the parameter-independent inputs of `atoms`, such as its neighbor list."""

    @abstractmethod
    def collate_structures(self, prepared: Sequence[Any]) -> Any:
        """Collate the `prepared` structures into a batch on the CPU."""

    @abstractmethod
    def forward(self, batch: Any, stress: bool = False) -> Prediction: ...

    @abstractmethod
    def compute_energies(self, batch: Any) -> Tensor:
        """Return the energies [systems] of `batch` in eV, without the cost of computing forces."""

    @abstractmethod
    def displace_atoms(self, batch: Any, shifts: Tensor) -> Any:
        """Displace atoms by `shifts` [atoms, 3] in Å, differentiably and with fixed neighbors."""

    @abstractmethod
    def check_state(self, atoms: Atoms) -> None:
        """Raise a ZooError for a charge or spin of `atoms` that this potential cannot describe."""

    @property
    def device(self) -> torch.device:
        return next((p.device for p in self.parameters()), torch.device("cpu"))

    @property
    def inference_batch_atoms(self) -> int:
        """The number of atoms per inference batch: 256 on a CPU, and 4096 on a GPU."""
        return 256 if self.device.type == "cpu" else 4096

    def create_batch(self, structures: Sequence[Atoms]) -> Any:
        return self.collate_structures([self.prepare_structure(atoms) for atoms in structures])

    def create_device_batch(self, structures: Sequence[Atoms]) -> Any:
        batch, device = self.create_batch(structures), self.device
        return batch if device.type == "cpu" else batch.to(device)

    def predict(self, structures: Any, stress: bool = False) -> Prediction:
        """Evaluate ASE structures, or torch-geometric `Data` or `Batch` objects, as one batch."""
        is_single = isinstance(structures, Atoms) or hasattr(structures, "to_dict")
        structures = [
            atoms
            for item in ([structures] if is_single else structures)
            for atoms in ([item] if isinstance(item, Atoms) else split_structures(item))
        ]
        if not structures:
            raise ZooError("`structures` is empty.")
        for number, atoms in enumerate(structures, start=1):
            try:
                self.check_state(atoms)
            except ZooError as error:
                raise ZooError(f"structure {number} {error}") from None
        return self(self.create_device_batch(structures), stress)

    def predict_with_uncertainty(
        self, atoms: Atoms, stress: bool
    ) -> tuple[Prediction, np.ndarray | None]:
        """Return the prediction and the expected force errors [atoms] in eV/Å, if calibrated."""
        self.check_state(atoms)
        return self(self.create_device_batch([atoms]), stress), None

    # The remaining methods are optional overrides.

    def create_evaluator(self) -> Evaluator:
        """Return the fastest `Evaluator` for sequential structures on this device."""
        return self

    def describe_extrapolation(self, atoms: Atoms, uncertainties: np.ndarray | None) -> str | None:
        """Return the reason that `atoms` is out of distribution, or None."""
        return None

    def assign_molecules(self, atoms: Atoms) -> tuple[str, ...]:
        """Return one SMILES for each molecule, if the potential has `capabilities.topology`."""
        return ()

    def find_constraints(self, atoms: Atoms) -> Constraints | None:
        """Return the distance constraints of `atoms` for molecular dynamics, or None."""
        return None

    def find_unknown_elements(self, elements: Collection[int]) -> list[int]:
        """Return the atomic numbers in `elements` that are known to have no parameters."""
        return []

    def check_frame_states(self, subset: Subset, ignored: Collection[str]) -> None:
        """Apply `check_state` to frames before they are batched, except for `ignored` fields."""

    def check_spec(self, requested: Mapping[str, Any] | None) -> None:
        """Raise a ConfigError if `requested` options describe another architecture."""

    def list_state_tensors(self) -> list[Tensor]:
        """Return every tensor that a fit can change and that the energy depends on."""
        return [*self.parameters(), *self.buffers()]

    def limit_step_threads(self, inputs: Sequence[Any]) -> AbstractContextManager:
        """Return a context that sets the thread count for a training step on `inputs`."""
        return nullcontext()

    def export_files(self) -> dict[str, str]:
        """Return the contents of the exported force field files, by file name."""
        return {}


class _FunctionModule(nn.Module):
    def __init__(self, potential: Potential, function: Callable[[], Any]) -> None:
        super().__init__()
        self.potential, self.forward = potential, function


def call_with_parameters[Result](
    potential: Potential, parameters: Mapping[str, Tensor] | None, function: Callable[[], Result]
) -> Result:
    """Call `function` while `parameters` replace those of `potential`."""
    replacements = {f"potential.{name}": tensor for name, tensor in (parameters or {}).items()}
    return torch.func.functional_call(_FunctionModule(potential, function), replacements)
