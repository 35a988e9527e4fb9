"""Count the false positives of the unit checks and the label audit, and time both."""

import os
import tempfile
import time
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.build import add_adsorbate, bulk, fcc100, fcc111, molecule
from ase.calculators.emt import EMT
from ase.cluster import Icosahedron, Octahedron
from ase.constraints import FixAtoms

from zoo.data.dataset import FrameDataset
from zoo.data.paths import BUNDLED_DIRECTORY
from zoo.data.read_options import ReadOptions
from zoo.data.store import load_frames
from zoo.data.unit_checks import check_pooled_units
from zoo.errors import ZooError

METALS = ["Al", "Cu", "Ag", "Au", "Ni", "Pd", "Pt"]
MOLECULES = ["H2O", "CH4", "NH3", "CO2", "N2", "C2H6", "C6H6", "CH3OH", "CH3CH2OH", "CH3CONH2"]
FILE_COUNT = 1000
TIMED_FRAME_COUNT = 100_000


def build_structure(rng: np.random.Generator) -> Atoms:
    """Return a crystal, an alloy, a slab, a cluster or a molecule."""
    metal, kind = str(rng.choice(METALS)), rng.integers(7)
    if kind < 2:
        atoms = bulk(metal, cubic=bool(rng.integers(2))).repeat(rng.integers(1, 3, 3))
        if kind:
            atoms.symbols[::2] = str(rng.choice(METALS))
    elif kind < 4:
        build_slab = fcc111 if rng.integers(2) else fcc100
        atoms = build_slab(metal, (*rng.integers(1, 3, 2), rng.integers(2, 6)), vacuum=6.0)
        if kind == 3:
            add_adsorbate(atoms, str(rng.choice(["H", "O", "N"])), 1.8, "ontop")
            atoms.set_constraint(FixAtoms(mask=atoms.get_tags() > 2))
    elif kind == 4:
        atoms = Icosahedron(metal, 2) if rng.integers(2) else Octahedron(metal, 3)
    else:
        atoms = molecule(str(rng.choice(MOLECULES)))
    return Atoms(
        atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc, constraint=atoms.constraints
    )


def generate_valid_frames(seed: int) -> list[Atoms]:
    """Return one to five EMT-labeled frames of one or several random structures."""
    rng, frames = np.random.default_rng(seed), []
    structure, is_mixed = build_structure(rng), rng.random() < 0.3
    for _ in range(rng.integers(1, 6)):
        atoms = build_structure(rng) if is_mixed else structure.copy()
        scale = rng.uniform(0.96, 1.06)
        atoms.cell, atoms.positions = atoms.cell * scale, atoms.positions * scale
        atoms.rattle(rng.choice([0, 0.003, 0.02, 0.05, 0.1]), rng=rng)
        atoms.calc = EMT()
        atoms.get_forces()
        frames.append(atoms)
    return frames


def list_false_alarms(directory: Path, file_count: int) -> list[str]:
    messages = []
    for seed in range(file_count):
        ase.io.write(path := directory / f"{seed}.xyz", frames := generate_valid_frames(seed))
        try:
            if excluded := FrameDataset(str(path)).selection.excluded:
                messages.append(f"{path}: excluded {excluded} of {len(frames)} frames")
        except ZooError as error:
            messages.append(str(error))
    return messages


def time_audit(directory: Path) -> None:
    data, rng = dict(np.load(BUNDLED_DIRECTORY / "ethanol_pbe.npz")), np.random.default_rng(0)
    with (path := directory / "large.xyz").open("w") as file:
        for index in np.arange(TIMED_FRAME_COUNT) % len(data["E"]):
            positions = data["R"][index] + rng.normal(0, 1e-3, (9, 3))
            atoms = Atoms(data["z"], positions, info={"energy": data["E"][index]})
            atoms.arrays["forces"] = data["F"][index]
            ase.io.write(file, atoms, format="extxyz")
    start = time.process_time()
    data_set = FrameDataset(str(path))
    data_set.frames = load_frames([path], ReadOptions())
    reading_seconds = time.process_time() - start
    check_pooled_units(data_set.frames, ReadOptions())
    data_set.create_record()  # It audits, splits and hashes the frames.
    audit_seconds = time.process_time() - start - reading_seconds
    print(
        f"{len(data_set.usable):,} frames: {reading_seconds:.1f} s of CPU time to read, "
        f"{audit_seconds:.2f} s ({audit_seconds / reading_seconds:.1%}) to audit, split and hash"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        os.environ["ZOO_CACHE"] = directory
        messages = list_false_alarms(Path(directory), FILE_COUNT)
        print(*messages, f"{len(messages)} false positives on {FILE_COUNT:,} valid files", sep="\n")
        time_audit(Path(directory))


if __name__ == "__main__":
    main()
