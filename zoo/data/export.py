"""Export of a dataset's filtered frames as extxyz."""

from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms

from zoo.data.dataset import FrameDataset
from zoo.data.frames import LABELS, Frames, Subset
from zoo.data.paths import normalize_patterns
from zoo.data.selection import mask_isolated_atom_references
from zoo.utils.files import write_atomically


def build_labeled_atoms(frames: Frames, index: int) -> Atoms:
    """Return frame `index` with its labels in eV and Å, and its weights under MACE's keys."""
    atoms, columns = frames.get_atoms(index), frames.columns
    if "smiles" in atoms.info:
        atoms.info["smiles"] = " ".join(normalize_patterns(atoms.info["smiles"]))
    has_energy, has_forces, has_stress = is_labeled = columns.has_labels[index]
    if has_energy:
        atoms.info["energy"] = float(columns.energy[index])
    if has_forces:
        atoms.arrays["forces"] = columns.forces[frames.get_atom_slice(index)]
    if has_stress:
        atoms.info["stress"] = columns.stress[index].ravel()
    weights = dict(
        zip(np.array(LABELS)[is_labeled], frames.weights[index, is_labeled], strict=True)
    )
    if len(distinct_weights := set(weights.values())) > 1:
        atoms.info |= {f"config_{label}_weight": w for label, w in weights.items() if w != 1}
    elif distinct_weights != {1}:
        atoms.info["config_weight"] = distinct_weights.pop()
    return atoms


def export_frames(data: FrameDataset, output_path: Path) -> Subset:
    """Write `data`'s filtered frames and isolated atoms to `output_path`, and return them."""
    frames = data.frames
    is_written = mask_isolated_atom_references(frames)
    if not is_written.all():
        is_written[data.usable.indices] = True
    indices = np.flatnonzero(is_written)
    with write_atomically(output_path) as temporary, temporary.open("w", encoding="utf-8") as file:
        for index in indices.tolist():
            ase.io.write(file, build_labeled_atoms(frames, index), format="extxyz", parallel=False)
    return Subset(frames, indices)
