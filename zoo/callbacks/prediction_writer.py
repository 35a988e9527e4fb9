"""Streaming predictions to extxyz, together with the input's labels and metadata."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple, TextIO

import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io.extxyz import save_calc_results
from ase.stress import full_3x3_to_voigt_6_stress
from lightning.pytorch import Callback, LightningModule, Trainer

from zoo.data.annotations import RESERVED_KEYS, flatten_text
from zoo.data.batches import Batch
from zoo.data.dataset import FrameDataset
from zoo.data.frames import Frames, Source
from zoo.data.label_keys import NoLabelsError
from zoo.data.paths import normalize_patterns
from zoo.data.reading import iterate_original_structures
from zoo.errors import ZooError
from zoo.potentials.potential import Prediction


class Labels(NamedTuple):
    values: dict[str, Any]  # energy in eV, forces [atoms, 3] in eV/Å and stress [6] in eV/Å³
    input_keys: dict[str, str]  # The key of each in the input file.


NO_LABELS = Labels({}, {})


def _get_labels(frames: Frames, index: int, keys: dict[str, str]) -> Labels:
    columns = frames.columns
    values = {
        "energy": float(columns.energy[index]),
        "forces": np.array(columns.forces[frames.get_atom_slice(index)]),
        "stress": full_3x3_to_voigt_6_stress(columns.stress[index]),
    }
    values = {label: value for label, value in values.items() if not np.isnan(value).all()}
    return Labels(values, {label: keys[label] for label in values if label in keys})


def _merge_fields(fields: dict[str, Any], labels: dict[str, Any], input_keys: set[str]) -> dict:
    """Merge `fields` and `labels`, renaming the keys that collide with `RESERVED_KEYS`."""
    references = {f"REF_{label}": value for label, value in labels.items()}
    reserved = RESERVED_KEYS | {key.lower() for key in references}
    merged = {}
    for key, value in fields.items():
        if key.lower() not in reserved:
            merged[key] = value
        elif key.lower() not in input_keys:
            while (key := f"input_{key}") in fields:
                pass
            merged[key] = value
    return merged | references


def _annotate_structure(atoms: Atoms, original: Atoms | None, labels: Labels) -> None:
    """Add the constraints, metadata and labels of the input frame to `atoms`."""
    info, arrays = {}, {}
    if original is not None:
        original, results = original.copy(), original.calc
        save_calc_results(original, results, calc_prefix="", force=True)
        info, arrays, atoms.constraints = original.info, original.arrays, original.constraints
    per_frame = dict(labels.values)
    per_atom = {"forces": per_frame.pop("forces")} if "forces" in per_frame else {}
    input_forces = arrays.get(labels.input_keys.get("forces"))
    if input_forces is not None and input_forces.shape == (len(atoms), 3):
        per_atom["forces"][input_forces == 0] = 0  # Reading masks the zeros of fixed atoms.
    label_keys = {key.lower() for key in labels.input_keys.values()}
    info = _merge_fields(info, per_frame, label_keys)
    atoms.info = flatten_text(info | atoms.info)
    # The positions of `atoms` are in Å, and the input's may not be.
    atoms.arrays = _merge_fields(arrays, per_atom, label_keys) | atoms.arrays


class ExtxyzWriter(Callback):
    """Writes each frame with its energy in eV, forces in eV/Å and, if periodic, stress in eV/Å³.

    The input's labels become `REF_energy`, `REF_forces` and `REF_stress`, in the same units. Any
    other input key that would collide with a prediction gets the prefix `input_`.
    """

    def __init__(self, data: FrameDataset, output: TextIO) -> None:
        self.data, self.frames, self.output = data, data.predict_frames.frames, output
        labels = self._read_labels(data.path, self.frames.sources)
        self.inputs = zip(iterate_original_structures(self.frames), labels, strict=True)
        self.label_errors: list[str] = []  # The error messages of failed label conversions.

    def _read_labels(self, patterns: list[str], sources: list[Source]) -> Iterator[Labels]:
        """Yield each frame's labels, or `NO_LABELS` if they are missing or invalid.

        Prediction does not require labels, so read errors are appended to `label_errors`.
        """
        try:
            frames = self.data.read_files(patterns)
        except ZooError as error:
            has_unlabeled_file = isinstance(error, NoLabelsError)
            if has_unlabeled_file and len(sources) > 1:
                for source in sources:
                    yield from self._read_labels([source.name], [source])
                return
            if not has_unlabeled_file:
                self.label_errors.append(str(error))
            yield from repeat(NO_LABELS, sum(source.frame_count for source in sources))
            return
        # The labeled read omits steps such as unconverged ones, so match frames by their number.
        for source, labeled, start in zip(
            sources, frames.sources, frames.source_starts, strict=False
        ):
            rows = np.searchsorted(labeled.frame_numbers, source.frame_numbers)
            is_labeled = np.isin(source.frame_numbers, labeled.frame_numbers)
            for row, has_labels in zip(rows, is_labeled, strict=True):
                yield _get_labels(frames, start + row, labeled.keys) if has_labels else NO_LABELS

    def on_predict_batch_end(
        self, _: Trainer, __: LightningModule, prediction: Prediction, batch: Batch, *___: Any
    ) -> None:
        assert prediction.stress is not None
        all_forces = prediction.forces.cpu().double().split(batch.sizes.tolist())
        rows = zip(
            batch.indices.tolist(), prediction.energy, all_forces, prediction.stress, strict=True
        )
        structures = []
        for index, energy, forces, stress in rows:
            if not (energy.isfinite() and forces.isfinite().all()):
                raise self.frames.create_error(
                    index,
                    f"the prediction is not finite: energy {float(energy):g} eV, maximum force "
                    f"component {float(forces.abs().max()):g} eV/Å.",
                )
            atoms = self.frames.get_atoms(index)
            if "smiles" in atoms.info:
                atoms.info["smiles"] = " ".join(normalize_patterns(atoms.info["smiles"]))
            _annotate_structure(atoms, *next(self.inputs))
            results = {"energy": float(energy), "forces": forces.numpy()}
            if atoms.pbc.any() and atoms.cell.rank == 3:
                results["stress"] = stress.cpu().numpy()
            atoms.calc = SinglePointCalculator(atoms, **results)
            structures.append(atoms)
        ase.io.write(self.output, structures, format="extxyz", parallel=False)
