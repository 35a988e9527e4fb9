"""Thermodynamic states: a liquid at constant temperature and pressure, or one gas molecule."""

from functools import cache
from typing import NamedTuple

import numpy as np
from ase import Atoms
from rdkit.Chem import AllChem

from zoo.data.molecules import embed_molecule, generate_conformer, parse_smiles
from zoo.liquids.measurements import Liquid, Molecule

PACKING_FRACTION = 0.57  # The van der Waals volume of a typical liquid, over its total volume.
BOX_MARGIN = 3.0  # Å of box length beyond twice the cutoff, which allows the box to shrink.
MIN_MOLECULES = 64
MAX_EXTRA_MOLECULES = 16  # Added to a mixture to approximate its mole fractions.
MOLE_FRACTION_TOLERANCE = 0.002


class State(NamedTuple):
    """A system to simulate. Checkpoint keys and seeds contain the field values in this order."""

    molecules: tuple[Molecule, ...]
    counts: tuple[int, ...]
    temperature: float  # K
    pressure: float | None  # atm, or None for one gas molecule

    def __str__(self) -> str:
        if self.is_gas:
            return f"{self.molecules[0].smiles} as a gas at {self.temperature:g} K"
        components = zip(self.counts, self.molecules, strict=True)
        names = " + ".join(f"{count} {molecule.smiles}" for count, molecule in components)
        return f"{names} at {self.temperature:g} K and {self.pressure:.4g} atm"

    @property
    def is_gas(self) -> bool:
        return self.pressure is None

    @property
    def molecule_count(self) -> int:
        return sum(self.counts)

    @property
    def molecule_instances(self) -> list[Molecule]:
        """One item per molecule of the system, in the order of the atoms."""
        components = zip(self.molecules, self.counts, strict=True)
        return [molecule for molecule, count in components for _ in range(count)]

    @property
    def estimated_volume(self) -> float:
        """The volume in Å³, estimated from the van der Waals volumes."""
        return sum(map(_estimate_liquid_volume, self.molecule_instances))

    @property
    def mass(self) -> float:
        """The total mass in amu, with the isotopes of the SMILES."""
        return sum(
            atom.GetMass()
            for molecule in self.molecule_instances
            for atom in parse_smiles(molecule.smiles).GetAtoms()
        )

    @property
    def gas_states(self) -> list["State"]:
        return [State((molecule,), (1,), self.temperature, None) for molecule in self.molecules]

    def create_atoms(self, positions: np.ndarray | None, box_length: float) -> Atoms:
        """Return a structure with `positions` [atoms, 3] in a cube of `box_length`, both in Å."""
        smiles, charges = zip(*self.molecule_instances, strict=True)
        numbers = np.concatenate([generate_conformer(text).numbers for text in smiles])
        atoms = Atoms(numbers, positions, cell=np.eye(3) * box_length, pbc=not self.is_gas)
        atoms.info = {"smiles": smiles, "rigid": True}
        if charges[0]:
            atoms.arrays["partial_charges"] = np.concatenate(charges)
        return atoms


@cache
def _estimate_liquid_volume(molecule: Molecule) -> float:
    return AllChem.ComputeMolVolume(embed_molecule(molecule.smiles)) / PACKING_FRACTION


def create_liquid_state(liquid: Liquid, cutoff: float, molecule_count: int | None) -> State:
    """Return a box of `liquid` with `molecule_count` molecules.

    For None, use the fewest molecules that satisfy the minimum image convention for `cutoff` in Å.
    """
    fractions = np.array(liquid.mole_fractions) / sum(liquid.mole_fractions)
    volume = fractions @ list(map(_estimate_liquid_volume, liquid.molecules))
    min_count = molecule_count or max(MIN_MOLECULES, round((2 * cutoff + BOX_MARGIN) ** 3 / volume))
    totals = min_count + np.arange(1 if molecule_count else 1 + MAX_EXTRA_MOLECULES)
    candidates = np.maximum(1, np.outer(totals, fractions).round()).astype(int)
    errors = np.abs(candidates / candidates.sum(axis=1, keepdims=True) - fractions).max(axis=1)
    counts = tuple(candidates[errors.clip(min=MOLE_FRACTION_TOLERANCE).argmin()].tolist())
    return State(liquid.molecules, counts, liquid.temperature, liquid.pressure)
