"""The benchmark datasets, and the extxyz splits in eV and Å that all programs share."""

from pathlib import Path
from typing import NamedTuple

import ase.io
import numpy as np
from ase.calculators.singlepoint import SinglePointCalculator

from zoo.data.reading import read_frames
from zoo.data.selection import mask_isolated_atom_references


class Dataset(NamedTuple):
    path: str
    test_path: str | None  # None uses the frames outside the training and validation sets.
    train_size: int
    val_size: int
    minutes: int  # The time budget. 0 selects the tutorial's 100 epochs.
    baselines: tuple[str, ...] = ("mace", "nequip")
    has_short_run: bool = False  # If True, zoo also runs with 10% of the time budget.


def _create_rmd17_dataset(name: str) -> Dataset:
    files = f"rmd17_{name}_train_01.npz", f"rmd17_{name}_test_01.npz"
    return Dataset(*files, 950, 50, 5, has_short_run=True)


DATASETS = {
    "ethanol": _create_rmd17_dataset("ethanol"),
    "aspirin": _create_rmd17_dataset("aspirin"),
    "salicylic": _create_rmd17_dataset("salicylic"),
    "carbonates": Dataset("solvent_xtb_train_200.xyz", "solvent_xtb_test.xyz", 190, 10, 10),
    "water": Dataset("water_rpbe_d3.xyz", None, 38, 2, 10),
    "tutorial": Dataset("md17_ethanol_sample.npz", None, 900, 100, 0, baselines=("e3x",)),
}
MAX_TEST_FRAMES = 1000


def _read_structures(path: str) -> list[ase.Atoms]:
    frames, structures = read_frames(path), []
    for index in np.flatnonzero(~mask_isolated_atom_references(frames)):
        atoms = frames.get_atoms(index)
        if not atoms.pbc.any():
            atoms.cell = [100, 100, 100]  # NequIP's compiler divides by the volume.
        labels = {"energy": frames.columns.energy[index], "forces": frames.get_forces([index])}
        atoms.calc = SinglePointCalculator(atoms, **labels)
        structures.append(atoms)
    return structures


def write_splits(dataset: Dataset, directory: Path) -> None:
    structures = _read_structures(dataset.path)
    shuffled = [structures[i] for i in np.random.default_rng(0).permutation(len(structures))]
    val_end = dataset.train_size + dataset.val_size
    test_structures = (
        _read_structures(dataset.test_path) if dataset.test_path else shuffled[val_end:]
    )
    directory.mkdir(parents=True, exist_ok=True)
    ase.io.write(directory / "train.xyz", shuffled[: dataset.train_size])
    ase.io.write(directory / "val.xyz", shuffled[dataset.train_size : val_end])
    ase.io.write(directory / "test.xyz", test_structures[:MAX_TEST_FRAMES])
