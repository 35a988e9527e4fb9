"""A machine-learned interatomic potential: the sum of a network and further energy terms."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from ase import Atoms
from torch import Tensor, nn

from zoo.backends.compiled.backend import CompiledBackend
from zoo.backends.cuda_graphs import supports_graphs
from zoo.backends.eager import EagerBackend
from zoo.backends.protocol import AtomicOutputs, Backend, CompileMode
from zoo.data.frames import Subset, format_elements
from zoo.data.graph import build_complete_graph, build_graph, find_pairs
from zoo.data.systems import (
    PreparedSystem,
    System,
    SystemBatch,
    build_system_batch,
    collate_systems,
)
from zoo.errors import ConfigError, ZooError
from zoo.potentials.domain import TrainingDomain
from zoo.potentials.graphed import GraphedEvaluator
from zoo.potentials.potential import Capabilities, Evaluator, Potential, Prediction
from zoo.potentials.registry import NETWORKS
from zoo.potentials.terms import TERMS, ReferenceEnergies
from zoo.utils.config import build_from_spec, check_value, complete_spec

log = logging.getLogger(__name__)
COMPILE_WORKER = "zoo.potentials.compile_worker"
MIN_DEVICE_TABLE_ATOMS = 1000  # For smaller systems, the host builds the neighbor table faster.
UNDETERMINED_ENERGY = (
    "the training formulas do not determine the reference energy of {formula}, so its total energy "
    "has an arbitrary offset"
)


class NeuralPotential(Potential):
    """A network, per-element reference energies, and any optional terms.

    Args:
        spec: The network's `type` and options, and True under the name of each term of `TERMS`.
    """

    def __init__(self, spec: Mapping[str, Any], compile: CompileMode = True) -> None:
        super().__init__()
        check_value("compile", compile, CompileMode)
        options = {key: value for key, value in spec.items() if key not in TERMS}
        network_spec = complete_spec("potential", options, NETWORKS)
        for name in TERMS:
            check_value(f"model.potential.{name}", spec.get(name, False), bool)
        optional_terms = {name: TERMS[name]() for name in TERMS if spec.get(name)}
        self.spec = network_spec | dict.fromkeys(optional_terms, True)
        self.network = build_from_spec(network_spec, NETWORKS)
        self.terms: Any = nn.ModuleDict({"reference": ReferenceEnergies(), **optional_terms})
        self.cutoff, self.compile_mode = self.network.cutoff, compile
        for term in optional_terms.values():
            term.cutoff = self.cutoff
        self.backend: Backend = (
            CompiledBackend(self.network, network_spec, COMPILE_WORKER, compile == "wait")
            if compile
            else EagerBackend(self.network)
        )
        self.capabilities = Capabilities(
            absolute_energies=True,
            long_range=any(term.is_long_range for term in self.terms.values()),
            uncertainty=True,
            static_shapes=all(term.supports_static_shapes for term in self.terms.values()),
        )
        self.elements: list[int] = []  # The atomic numbers of the training frames.
        self.domain = TrainingDomain()
        self.has_warned_of_offset = False
        self.checked_formula = b""  # The atomic numbers of the latest call to `check_formula`.

    @property
    def offsets(self) -> Tensor:
        """The reference energies in eV, by atomic number."""
        return self.terms["reference"].values

    @property
    def device(self) -> Any:
        return self.network.force_scale.device

    def get_extra_state(self) -> dict[str, Any]:
        offsets = self.offsets.to("cpu", copy=True)
        return {"elements": self.elements, "offsets": offsets, "domain": self.domain._asdict()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.elements, self.domain = list(state["elements"]), TrainingDomain(**state["domain"])
        self.terms["reference"].values = state["offsets"].to(self.offsets, copy=True)

    def prepare_structure(self, atoms: Atoms) -> PreparedSystem:
        self.check_formula(atoms.numbers)
        pairs = find_pairs(atoms, self.cutoff)
        return PreparedSystem(System.from_atoms(atoms, pairs.volume), pairs)

    def collate_structures(self, prepared: Sequence[PreparedSystem]) -> SystemBatch:
        systems, pairs = zip(*prepared, strict=True)
        return collate_systems(systems, build_graph(pairs, self.network.force_scale.dtype))

    def create_device_batch(self, structures: Sequence[Atoms]) -> SystemBatch:
        template = self.network.force_scale
        if not template.is_cpu and max(map(len, structures)) >= MIN_DEVICE_TABLE_ATOMS:
            for atoms in structures:
                self.check_formula(atoms.numbers)
            return build_system_batch(structures, self.cutoff, template.dtype, template.device)
        if len(structures) == 1 and (graph := build_complete_graph(structures[0], template.dtype)):
            self.check_formula(structures[0].numbers)
            systems = collate_systems([System.from_atoms(structures[0], np.inf)], graph)
        else:
            systems = self.create_batch(structures)
        return systems if template.is_cpu else systems.to(template.device)

    def displace_atoms(self, batch: SystemBatch, shifts: Tensor) -> SystemBatch:
        return batch.displace_atoms(shifts)

    def compute_energies(self, batch: SystemBatch) -> Tensor:
        energies = self.network(batch.graph)[0]
        return batch.sum_by_system(sum((term(batch) for term in self.terms.values()), energies))

    def predict_atomic(self, systems: SystemBatch) -> AtomicOutputs:
        """Return the per-atom energies, forces and strain derivatives of all terms together."""
        outputs = self.backend.evaluate_systems(systems)
        for term in self.terms.values():
            outputs = term.add_outputs(outputs, systems)
        return outputs

    def predict_with_features(
        self, systems: SystemBatch, stress: bool = False
    ) -> tuple[Prediction, Tensor]:
        """Return the prediction, and the features [atoms, features] for `uncertainty`."""
        outputs, stresses = self.predict_atomic(systems), None
        if stress:
            totals = systems.sum_by_system(outputs.strain_derivatives)
            stresses = (totals + totals.mT) / 2 / systems.volume[:, None, None]
        energy = systems.sum_by_system(outputs.energies)
        return Prediction(energy, outputs.forces, stresses), outputs.features

    def forward(self, batch: SystemBatch, stress: bool = False) -> Prediction:
        return self.predict_with_features(batch, stress)[0]

    def predict_with_uncertainty(
        self, atoms: Atoms, stress: bool
    ) -> tuple[Prediction, np.ndarray | None]:
        self.check_state(atoms)
        prediction, features = self.predict_with_features(self.create_device_batch([atoms]), stress)
        if self.uncertainty is None:
            return prediction, None
        return prediction, self.uncertainty.estimate_errors(atoms.numbers, features)

    def create_evaluator(self) -> Evaluator:
        is_graphed = supports_graphs(self.device) and self.capabilities.static_shapes
        return GraphedEvaluator(self) if is_graphed else self

    def limit_step_threads(self, inputs: Sequence[SystemBatch]) -> AbstractContextManager:
        edge_counts = (systems.graph.reverse.numel() for systems in inputs)
        return self.backend.limit_step_threads(max(edge_counts, default=0))

    def check_spec(self, requested: Mapping[str, Any] | None) -> None:
        defaults = complete_spec("potential", {}, NETWORKS)  # Default values are not conflicts.
        for key, value in (requested or {}).items():
            if value not in (self.spec.get(key, False), defaults.get(key)):
                cause = f"cannot be {value}: the checkpoint has {self.spec}."
                raise ConfigError(f"model.potential.{key}", cause)

    def find_unknown_elements(self, elements: Collection[int]) -> list[int]:
        return sorted(set(elements).difference(self.elements))

    def check_formula(self, numbers: np.ndarray) -> None:
        """Raise ZooError for unknown elements in `numbers`. Warn once of an undetermined E0."""
        if unknown := self.find_unknown_elements(numbers.tolist()):
            raise ZooError(
                f"the model was not trained on {format_elements(unknown)}. "
                f"Its elements are: {format_elements(self.elements) or 'none yet'}"
            )
        if self.has_warned_of_offset or self.checked_formula == numbers.tobytes():
            return
        self.checked_formula = numbers.tobytes()
        if not self.domain.has_reference_energy(numbers):
            self.has_warned_of_offset = True
            cause = UNDETERMINED_ENERGY.format(formula=Atoms(numbers).get_chemical_formula())
            log.warning(
                "Warning: %s. Forces and relative conformer energies are unaffected.", cause
            )

    def check_state(self, atoms: Atoms) -> None:
        self.domain.check_state(atoms)

    def check_frame_states(self, subset: Subset, ignored: Collection[str]) -> None:
        unlimited: dict[str, Any] = {f"{name}s": None for name in ignored}
        self.domain._replace(**unlimited).check_frames(subset)

    def describe_extrapolation(self, atoms: Atoms, uncertainties: np.ndarray | None) -> str | None:
        if self.uncertainty and uncertainties is not None:  # noqa: SIM102
            if cause := self.uncertainty.describe_extrapolation(atoms, uncertainties):
                return cause
        if not self.domain.has_reference_energy(atoms.numbers):
            return UNDETERMINED_ENERGY.format(formula=atoms.get_chemical_formula())
        return None
