"""The interface between a potential and the code that executes its network."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from torch import Tensor

from zoo.data.systems import SystemBatch

if TYPE_CHECKING:
    from zoo.backends.compiled.model import CompiledModel

# True compiles in the background and runs eagerly meanwhile, and "wait" blocks until it is done.
CompileMode = bool | Literal["wait"]


class AtomicOutputs(NamedTuple):
    energies: Tensor  # [atoms] eV
    forces: Tensor  # [atoms, 3] eV/Å
    # [atoms, 3, 3] eV, the negated virials. Their sum divided by the volume is the stress.
    strain_derivatives: Tensor
    features: Tensor  # [atoms, features] without gradients


DIFFERENTIABLE_OUTPUT_COUNT = 3


class Backend(Protocol):
    was_compiled: bool  # Whether the latest evaluation ran compiled code.

    def evaluate_systems(self, systems: SystemBatch) -> AtomicOutputs:
        """Evaluate the network. Outside `no_grad`, the outputs carry parameter gradients."""

    def limit_step_threads(self, edge_count: int) -> AbstractContextManager:
        """Return a context that sets torch's thread count for one training step."""

    def poll_model(self, is_training: bool) -> "CompiledModel | None":
        """Poll the compiler, and return the model that `evaluate_systems` would now use."""

    def pin_model(self, model: "CompiledModel | None") -> AbstractContextManager:
        """Return a context that runs `model` (eager mode for None) and disables loading."""
