"""A SMIRNOFF force field as a potential."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from ase import Atoms
from torch import Tensor, nn

from zoo.backends.memory import retain_freed_memory
from zoo.backends.modules import FixedDtypeModule
from zoo.data.electronic_state import read_state
from zoo.data.molecules import perceive_smiles
from zoo.errors import ZooError
from zoo.potentials.potential import Capabilities, Constraints, Potential, Prediction
from zoo.potentials.smirnoff.batch import SmirnoffBatch, collate_systems
from zoo.potentials.smirnoff.charges import ChargeAssigner
from zoo.potentials.smirnoff.energy import (
    Tables,
    compute_nonperiodic_energies,
    gather_vdw_parameters,
)
from zoo.potentials.smirnoff.force_field import TABLE_ATTRIBUTES, ParameterValue, SmirnoffForceField
from zoo.potentials.smirnoff.linearization import Linearization
from zoo.potentials.smirnoff.offxml import read_files
from zoo.potentials.smirnoff.offxml_editing import replace_values
from zoo.potentials.smirnoff.periodic import compute_periodic_energies
from zoo.potentials.smirnoff.schema import validate_files
from zoo.potentials.smirnoff.selection import ParameterPriors, select_rows
from zoo.potentials.smirnoff.system import (
    ParameterizedSystem,
    build_system,
    check_atom_order,
    check_electronic_state,
    has_enforced_constraints,
)
from zoo.potentials.smirnoff.topology import Topology, build_topology, concatenate_topologies

# From this atom count upward, glibc would return the memory of each call to the operating system.
RETAIN_MEMORY_MIN_ATOMS = 500


class SmirnoffPotential(Potential, FixedDtypeModule):
    """A potential whose trainable parameters are force field values, such as `Bonds.k`.

    They are in eV, Å and radians. The molecules of a structure are read from `info["smiles"]`, with
    bond perception as the fallback. `arrays["partial_charges"]` overrides the charge assignment.

    Args:
        spec: `files` maps file names to .offxml text, and `train` selects the trained values.
    """

    capabilities = Capabilities(topology=True, parameter_priors=True, long_range=True, openmm=True)
    inference_batch_atoms = 8192

    def __init__(self, spec: Mapping[str, Any]) -> None:
        super().__init__()
        self.spec = {"type": "smirnoff", "files": dict(spec["files"]), "train": list(spec["train"])}
        self.force_field = force_field = SmirnoffForceField(self.spec["files"])
        self.cutoff = force_field.nonbonded["vdW"].cutoff
        self.selections = select_rows(force_field, self.spec["train"])
        self.file_tables = {
            name: torch.tensor([row.value for row in rows], dtype=torch.float64)
            for name, rows in force_field.tables.items()
        }
        self.periodicities = {}
        for section in TABLE_ATTRIBUTES:
            self.add_module(section, nn.Module())
            periodicities = force_field.periodicities[section]
            self.periodicities[section] = torch.tensor(periodicities, dtype=torch.float64)
        for name, selection in self.selections.items():
            section, attribute = name.split(".")
            initial = selection.initial.clamp(selection.low, selection.high)
            self.get_submodule(section).register_parameter(attribute, nn.Parameter(initial))
        self.is_linearized = False
        self.charge_assigner = ChargeAssigner(force_field)
        # A dict instead of `functools.cache`, so that the potential can be pickled.
        self._topology_cache: dict[tuple[str, ...], Topology] = {}

    @classmethod
    def from_files(cls, names: Any) -> "SmirnoffPotential":
        files = read_files(names)
        potential = cls({"files": files, "train": []})
        validate_files(files)
        return potential

    def select_parameters(
        self, train: list[dict[str, Any]], is_new_fit: bool = False
    ) -> "SmirnoffPotential":
        """Return a potential that trains the selection `train`, starting from the current values.

        If the selection is unchanged and `is_new_fit` is False, return `self` with its original
        prior.
        """
        if train == self.spec["train"] and not is_new_fit:
            return self
        return type(self)({"files": self.export_files(), "train": train})

    def copy_initial(self) -> "SmirnoffPotential":
        """Return a new potential with the parameter values from before the fit."""
        return type(self)(deepcopy(self.spec))

    @property
    def trained_parameters(self) -> dict[str, Tensor]:
        """The parameters by table name, in the order in which `train` first selects the tables."""
        return {name: attrgetter(name)(self) for name in self.selections}

    def list_trained_parameters(self) -> list[Tensor]:
        """Return the parameters in the order of the priors. `parameters()` may differ in order."""
        return list(self.trained_parameters.values())

    def get_parameter_priors(self) -> ParameterPriors:
        """Return the priors of the concatenated `list_trained_parameters()`, on `device`."""
        blocks = [torch.stack(priors) for _, *priors in self.selections.values()]
        empty = torch.empty(4, 0, dtype=torch.float64)
        return ParameterPriors(*torch.cat([empty, *blocks], 1).to(self.device))

    def list_parameter_values(self, name: str) -> list[ParameterValue]:
        """Return the XML definition of each trained value of the table `name`."""
        return [self.force_field.tables[name][row] for row in self.selections[name].rows.tolist()]

    def build_tables(self, parameters: Mapping[str, Tensor], device: torch.device | str) -> Tables:
        """Return all tables on `device`, with `parameters` in the trained rows."""
        tables = {name: values.to(device) for name, values in self.file_tables.items()}
        for name, values in parameters.items():
            table, rows = tables[name].expand(*values.shape[:-1], -1), self.selections[name].rows
            tables[name] = table.index_copy(-1, rows.to(device), values.to(device))
        return tables

    def export_files(self) -> dict[str, str]:
        """Return the text of each file, with the current values and the charge model in use."""
        changes = [
            row._replace(value=value)
            for name, values in self.trained_parameters.items()
            for row, value in zip(self.list_parameter_values(name), values.tolist(), strict=True)
            if value != row.value
        ]
        return {
            name: self.charge_assigner.update_charge_section(
                replace_values(text, (row for row in changes if row.element.file_name == name))
            )
            for name, text in self.spec["files"].items()
        }

    def get_topology(self, molecules: tuple[str, ...]) -> Topology:
        """Return the cached, concatenated topology of the SMILES in `molecules`."""
        if molecules not in self._topology_cache:
            self._topology_cache[molecules] = (
                build_topology(self.force_field, molecules[0])
                if len(molecules) == 1
                else concatenate_topologies([self.get_topology((smiles,)) for smiles in molecules])
            )
        return self._topology_cache[molecules]

    def assign_molecules(self, atoms: Atoms) -> tuple[str, ...]:
        """Return one SMILES per molecule, repeating `info["smiles"]` to cover all of `atoms`."""
        smiles = atoms.info.get("smiles") or perceive_smiles(
            atoms, round(read_state(atoms).charge or 0)
        )
        molecules = tuple(smiles.split() if isinstance(smiles, str) else smiles)
        unit_size = len(self.get_topology(molecules).numbers)
        repeat_count, remainder = divmod(len(atoms), unit_size)
        if remainder or not repeat_count:
            raise ZooError(
                f"the structure has {len(atoms)} atoms, expected a multiple of the {unit_size} "
                "that the SMILES has with hydrogens"
            )
        molecules *= repeat_count
        check_atom_order(self.get_topology(molecules), atoms)
        return molecules

    def check_state(self, atoms: Atoms) -> None:
        """Raise ZooError if the charge or multiplicity of `atoms` contradicts its SMILES."""
        charge, _, is_multiplicity = read_state(atoms)
        if charge is not None or is_multiplicity:
            check_electronic_state(self.assign_molecules(atoms), atoms)

    @torch.no_grad()
    def compute_constraint_lengths(self, topology: Topology) -> np.ndarray:
        """Return the lengths [constraints] in Å for the current parameters."""
        bond_lengths = self.build_tables(self.trained_parameters, "cpu")["Bonds.length"].numpy()
        return np.append(bond_lengths, 0)[topology.constraint_rows] + topology.explicit_lengths

    def find_constraints(self, atoms: Atoms) -> Constraints | None:
        topology = self.get_topology(self.assign_molecules(atoms))
        if not len(topology.constraints):
            return None
        return Constraints(topology.constraints, self.compute_constraint_lengths(topology))

    def prepare_structure(self, atoms: Atoms) -> ParameterizedSystem:
        """Parameterize `atoms`. FixBondLengths or `info["rigid"]` omits the constrained terms."""
        molecules = self.assign_molecules(atoms)
        topology = self.get_topology(molecules)
        is_rigid = has_enforced_constraints(topology, atoms)
        if topology.requires_constraints and not is_rigid:
            raise ZooError(
                "a molecule is rigid in this force field, with no bond or angle energy terms. "
                "Use it in dimer and thermo targets, or with constraints enforced: by `relax` and "
                "`md` in a fixed cell, or by the calculator's `constrain`"
            )
        charges = self.charge_assigner.assign_charges(atoms, molecules)
        return build_system(topology, charges, atoms, is_rigid)

    def collate_structures(self, prepared: Sequence[ParameterizedSystem]) -> SmirnoffBatch:
        return collate_systems(self.force_field, prepared)

    def displace_atoms(self, batch: SmirnoffBatch, shifts: Tensor) -> SmirnoffBatch:
        return batch._replace(positions=batch.positions + shifts)

    def compute_energy_terms(
        self, batch: SmirnoffBatch, parameters: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return the energies [systems] in eV by section, with `parameters` in the trained rows."""
        positions = batch.positions.T.contiguous()
        if positions.is_cpu and len(batch.positions) >= RETAIN_MEMORY_MIN_ATOMS:
            retain_freed_memory()
        tables = self.build_tables(parameters, positions.device)
        energies = compute_nonperiodic_energies(
            positions.unbind(), batch, tables, self.periodicities
        )
        per_atom = (batch.charges, *gather_vdw_parameters(tables, batch)) if batch.boxes else ()
        for system_index, atoms, excluded_pairs in batch.boxes:
            periodic_energies = compute_periodic_energies(
                positions[:, atoms],
                batch.cells[system_index],
                excluded_pairs,
                self.force_field.nonbonded,
                *(values[atoms] for values in per_atom),
            )
            for name, energy in periodic_energies.items():
                energies[name] = energies[name].index_add(0, batch.batch[atoms][:1], energy[None])
        return energies

    def _sum_energy_terms(self, batch: SmirnoffBatch, parameters: Mapping[str, Tensor]) -> Tensor:
        return torch.stack(list(self.compute_energy_terms(batch, parameters).values())).sum(0)

    def _detach_parameters(self) -> dict[str, Tensor]:
        return {name: values.detach() for name, values in self.trained_parameters.items()}

    @contextmanager
    def linearize(self) -> Iterator[None]:
        """Apply `Linearization` to the outputs, so that a Jacobian costs about one gradient."""
        self.is_linearized = True
        try:
            yield
        finally:
            self.is_linearized = False

    def compute_frozen_energies(self, batch: SmirnoffBatch) -> Tensor:
        """Return the energies [systems] in eV, differentiable in the positions only."""
        return self._sum_energy_terms(batch, self._detach_parameters())

    def compute_energies(self, batch: SmirnoffBatch) -> Tensor:
        if not (self.is_linearized and torch.is_grad_enabled()):
            return self._sum_energy_terms(batch, self.trained_parameters)
        linearization = Linearization(self.trained_parameters, len(batch.cells))
        return linearization.linearize_energies(
            self._sum_energy_terms(batch, linearization.replicas)
        )

    def forward(self, batch: SmirnoffBatch, stress: bool = False) -> Prediction:
        parameters, linearization = self.trained_parameters, None
        needs_grad = torch.is_grad_enabled() and any(p.requires_grad for p in parameters.values())
        with torch.inference_mode(False), torch.enable_grad():
            batch = batch.clone_inference_tensors()
            if not needs_grad:
                parameters = self._detach_parameters()
            elif self.is_linearized and not stress:
                linearization = Linearization(parameters, len(batch.cells))
                parameters = linearization.replicas
            positions, cells = batch.positions.detach().requires_grad_(), batch.cells
            variables = [positions]
            if stress:
                variables.append(strain := torch.zeros_like(cells, requires_grad=True))
                positions = positions + torch.einsum("ai,aij->aj", positions, strain[batch.batch])
                cells = cells + cells @ strain
            inputs = batch._replace(positions=positions, cells=cells)
            energy = self._sum_energy_terms(inputs, parameters)
            gradients = torch.autograd.grad(energy.sum(), variables, create_graph=needs_grad)
        forces, stresses = -gradients[0], None
        if linearization:
            forces = linearization.linearize_forces(forces, batch.batch)
            energy = linearization.linearize_energies(energy)
        if stress:
            volumes, virials = batch.cells.det().abs()[:, None, None], gradients[1]
            stresses = (virials + virials.mT) / 2 / volumes.where(volumes > 0, torch.inf)
        return Prediction(energy if needs_grad else energy.detach(), forces, stresses)
