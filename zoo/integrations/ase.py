"""The ASE calculator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.calculators import calculator as ase_calculator
from ase.outputs import Properties, all_outputs
from ase.stress import full_3x3_to_voigt_6_stress

from zoo.backends.protocol import CompileMode
from zoo.checkpoint.potentials import ModelSource, load_potential
from zoo.data.electronic_state import read_state
from zoo.errors import ConfigError, ZooError
from zoo.potentials.potential import Potential
from zoo.utils.config import check_choice
from zoo.utils.devices import parse_device

MAX_STEP_DISPLACEMENT = 0.3  # Å


def _get_chemistry_key(atoms: Atoms) -> tuple:
    """Return a comparable key of the model inputs other than the elements and the geometry."""
    charges = atoms.arrays.get("partial_charges", np.empty(0)).tobytes()
    return str(atoms.info.get("smiles")), read_state(atoms), charges, len(atoms.constraints)


def _is_next_step(atoms: Atoms, previous: Atoms) -> bool:
    """Return True if `atoms` is `previous` with displacements below `MAX_STEP_DISPLACEMENT`."""
    return (
        np.array_equal(atoms.numbers, previous.numbers)
        and read_state(atoms) == read_state(previous)
        and np.linalg.norm(atoms.positions - previous.positions, axis=1).max()
        < MAX_STEP_DISPLACEMENT
    )


class Calculator(ase_calculator.Calculator):
    """An ASE calculator for energy in eV, forces in eV/Å and stress in eV/Å³.

    The energy has the same reference as the training data. A calibrated network also computes
    `uncertainty`, each atom's expected force error in eV/Å.

    Args:
        model: A checkpoint, a pretrained model's name, .offxml files, or a loaded potential.
        dtype: "float32" or "float64". By default, that of the checkpoint.
        device: Such as "cpu" or "cuda".
        compile: True compiles in the background and runs eagerly meanwhile, "wait" waits for the
            compiler, and False always runs eagerly.
        smiles: For SMIRNOFF, the molecules in atom order. The list is tiled to fill a box.
        charges: For SMIRNOFF, a partial charge in e for each atom of `smiles`.
    """

    atoms: Atoms | None
    implemented_properties = ["energy", "free_energy", "forces", "stress", "uncertainty"]  # noqa: RUF012

    def __init__(
        self,
        model: ModelSource | Potential,
        dtype: str | torch.dtype | None = None,
        device: str | torch.device = "cpu",
        compile: CompileMode = True,
        smiles: str | Sequence[str] | None = None,
        charges: Sequence[Any] | np.ndarray | None = None,
    ) -> None:
        super().__init__()
        if dtype is not None:
            name = str(dtype).removeprefix("torch.")
            check_choice("dtype", name, ("float32", "float64"))
            dtype = getattr(torch, name)
        device = parse_device(device)
        with torch.inference_mode(False):
            potential = model if isinstance(model, Potential) else load_potential(model, compile)
            self.potential = potential.to(device=device, dtype=dtype)
        if not self.potential.capabilities.topology and (smiles is not None or charges is not None):
            field = "charges" if smiles is None else "smiles"
            raise ConfigError(field, "requires a SMIRNOFF force field, but the model is a network.")
        self.evaluator = self.potential.create_evaluator()
        self.smiles = smiles
        self.charges = None if charges is None else np.hstack([[], *charges]).astype(float)
        self.last_perceived: Atoms | None = None  # The last structure with perceived bonds.

    def add_topology(self, atoms: Atoms) -> Atoms:
        """Return a copy with SMILES and partial charges, or `atoms` if the model has no topology.

        Perceived bonds are reused while each step's displacements are below
        `MAX_STEP_DISPLACEMENT`.
        """
        if not self.potential.capabilities.topology:
            return atoms
        atoms = atoms.copy()
        if self.smiles is not None:
            atoms.info["smiles"] = self.smiles
        elif "smiles" not in atoms.info:
            if self.last_perceived and _is_next_step(atoms, self.last_perceived):
                atoms.info["smiles"] = self.last_perceived.info["smiles"]
            else:
                atoms.info["smiles"] = self.potential.assign_molecules(atoms)
            self.last_perceived = atoms
        if self.charges is not None:
            if not len(self.charges) or len(atoms) % len(self.charges):
                raise ConfigError(
                    "charges",
                    f"has {len(self.charges)} values, which does not divide {len(atoms)} atoms",
                )
            atoms.arrays["partial_charges"] = np.resize(self.charges, len(atoms))
        return atoms

    def constrain(self, atoms: Atoms) -> None:
        """Add the model's bond constraints to `atoms`, and project the positions onto them."""
        if constraints := self.potential.find_constraints(self.add_topology(atoms)):
            from zoo.integrations.rattle import constrain_bonds  # It imports SciPy's sparse LU.

            constrain_bonds(atoms, constraints.pairs, constraints.lengths)

    def doubt(self) -> str:
        """Return the reason that the last structure is out of distribution, or "" if it is not."""
        if self.atoms is None:
            return ""
        uncertainties = self.results.get("uncertainty")
        return self.potential.describe_extrapolation(self.atoms, uncertainties) or ""

    def export_properties(self) -> Properties:
        """Return the results except `uncertainty`, since ASE rejects nonstandard properties."""
        return Properties(
            {name: self.results[name] for name in self.results if name in all_outputs}
        )

    def _get_name(self) -> str:
        return "zoo"

    def check_state(self, atoms: Atoms, tol: float = 0.0) -> list[str]:
        """Compare only the model inputs, bitwise. ASE's comparison is slower than an evaluation."""
        previous = self.atoms
        if previous is None:
            return list(ase_calculator.all_changes)
        pairs = {
            "positions": (previous.positions, atoms.positions),
            "numbers": (previous.numbers, atoms.numbers),
            "cell": (previous.cell.array, atoms.cell.array),
            "pbc": (previous.pbc, atoms.pbc),
        }
        changes = [name for name, (old, new) in pairs.items() if old.tobytes() != new.tobytes()]
        if _get_chemistry_key(previous) != _get_chemistry_key(atoms):
            changes.append("numbers")
        return changes

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = (),
    ) -> None:
        atoms = self.atoms if atoms is None else atoms
        assert atoms is not None
        self.results = {}
        has_volume = bool(atoms.pbc.any()) and atoms.cell.rank == 3
        if "stress" in properties and not has_volume:
            raise ase_calculator.PropertyNotImplementedError(
                "Stress requires a periodic cell with three vectors, "
                f"got pbc={atoms.pbc.tolist()} and {atoms.cell.rank} vectors."
            )
        try:
            with torch.no_grad():
                prediction, uncertainty = self.evaluator.predict_with_uncertainty(
                    self.add_topology(atoms), has_volume
                )
        except ZooError as error:
            raise ZooError(f"{atoms.get_chemical_formula()}: {error}.") from None

        energy, forces = prediction.energy.item(), prediction.forces.cpu().numpy().astype(float)
        if not np.isfinite(energy + forces.sum()):
            raise ZooError(f"{atoms.get_chemical_formula()}: the energy or a force is not finite.")
        results: dict[str, Any] = {"energy": energy, "free_energy": energy, "forces": forces}
        if prediction.stress is not None:
            results["stress"] = full_3x3_to_voigt_6_stress(prediction.stress[0].cpu().numpy())
        if uncertainty is not None:
            results["uncertainty"] = uncertainty
        self.atoms, self.results = atoms.copy(), results
