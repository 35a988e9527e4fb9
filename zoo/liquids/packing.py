"""Initial coordinates of a state, from Packmol."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import ase.io
import numpy as np
from ase import Atoms
from rdkit import Chem

from zoo.data.molecules import generate_conformer
from zoo.liquids.engine import EngineError
from zoo.liquids.state import State

RADIUS_SCALE = 0.75  # Packmol's exclusion radii, as a fraction of the van der Waals radii.


def pack_molecules(state: State, seed: int) -> Atoms:
    """Return a packed cubic box for a liquid `state`, or one conformer for a gas."""
    if state.is_gas:
        return state.create_atoms(generate_conformer(state.molecules[0].smiles).positions, 0.0)
    from packmol.cli import get_binary_path

    length = state.estimated_volume ** (1 / 3)
    lines = ["tolerance 2", "filetype xyz", "output box.xyz", "nloop 10", f"seed {seed}"]
    lines.append(f"pbc {length} {length} {length}")
    with TemporaryDirectory() as directory:
        for component, molecule in enumerate(state.molecules):
            atoms = generate_conformer(molecule.smiles)
            ase.io.write(Path(directory, f"{component}.xyz"), atoms, format="xyz")
            lines += [f"structure {component}.xyz", f"number {state.counts[component]}"]
            for index, number in enumerate(atoms.numbers.tolist(), start=1):
                radius = RADIUS_SCALE * Chem.GetPeriodicTable().GetRvdw(number)
                lines += [f"atoms {index}", f"radius {radius}", "end atoms"]
            lines.append("end structure")
        Path(directory, "input").write_text("\n".join(lines) + "\n")
        # Any close contact gives a nonzero status, but Packmol still writes its best structure.
        # Energy minimization removes the contacts.
        run = subprocess.run([get_binary_path(), "-i", "input"], cwd=directory, capture_output=True)
        if not (output_path := Path(directory, "box.xyz")).exists():
            raise EngineError(f"Packmol exited with status {run.returncode} and no output file")
        return state.create_atoms(np.loadtxt(output_path, skiprows=2, usecols=(1, 2, 3)), length)
