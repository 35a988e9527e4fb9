"""The options of `--data` for a force field."""

from dataclasses import dataclass
from os import PathLike
from typing import Annotated, Literal

from zoo.utils.config import Config, NonNegativeInt, PositiveInt, Range, Seed

# The list is first, because jsonargparse would convert it to one `PathLike` with `str`.
Paths = list[str | PathLike] | str | PathLike
# A frame count, or a fraction below 1. 1 is one frame, and 1.0 is all remaining training frames.
SplitSize = int | Annotated[float, Range(0)]


@dataclass(frozen=True)
class DataConfig(Config):
    """How frames are read, selected and split.

    Args:
        path: A file, a glob, the name of a dataset, or a list of them. By default, ethanol_pbe.
        test_path: The frames to test on. All of `path` then goes to training and validation.
        energy_unit: eV, meV, hartree, rydberg, kcal/mol or kJ/mol. By default, the file's.
        length_unit: angstrom, bohr or nm. By default, the file's.
        force_unit: Such as hartree/bohr. By default, the energy unit over the length unit.
        stress_unit: GPa, kbar or bar. By default, the energy unit over the length unit cubed.
        forces_are_gradients: Whether the forces have the opposite sign. By default, as named.
        energy_key: The key of the energies in the file, or none to ignore them.
        forces_key: The key of the forces, or none.
        stress_key: The key of the stress, or none.
        virial_key: The key of the virial, which is minus the stress times the volume.
        charge: Keep only frames of this total charge, or any to mix them.
        spin: Keep only frames of this spin, or any to mix them.
        smiles: For SMIRNOFF, the molecules of every frame, in the order of the atoms.
        train_size: A frame count or a fraction. By default, all remaining frames.
        val_size: A frame count or a fraction. By default 5%, up to 500 frames.
        test_size: A frame count or a fraction. By default 10%, up to 2,000 frames.
        split_by: All frames of one formula or molecule stay in one split. By default, whole
            molecules are held out if there are ten or more, and otherwise frames.
        seed: The seed of the splits and of the batch order.
        batch_size: Frames per step on each device. By default, as many as have about 144 atoms
            on a CPU, and 336 on a GPU.
        num_workers: Processes that prepare batches. By default none on a CPU, and 4 on a GPU
            if the training frames do not fit on it.
        suspect_labels: The action for frames that have a net force, a net torque or an outlying
            energy. By default, error.
    """

    section = "data."

    path: Paths | None = None
    test_path: Paths | None = None
    energy_unit: str | None = None
    length_unit: str | None = None
    force_unit: str | None = None
    stress_unit: str | None = None
    forces_are_gradients: bool | None = None
    energy_key: str | None = None
    forces_key: str | None = None
    stress_key: str | None = None
    virial_key: str | None = None
    charge: float | Literal["any"] | None = None
    spin: float | Literal["any"] | None = None
    smiles: str | list[str] | None = None
    train_size: SplitSize | None = None
    val_size: SplitSize | None = None
    test_size: SplitSize | None = None
    split_by: Literal["frame", "formula", "molecule"] | None = None
    seed: Seed = 0
    batch_size: PositiveInt | None = None
    num_workers: NonNegativeInt | None = None
    suspect_labels: Literal["error", "exclude", "keep"] | None = None
