"""Conversion of one file's blocks to `Columns`, with consistent units and label keys."""

from collections.abc import Iterator

import numpy as np

from zoo.data import units
from zoo.data.block_columns import InvalidFrameError, build_columns, find_spin_key, read_scalar
from zoo.data.frames import Columns, Source, mask_zero_weight_labels
from zoo.data.label_keys import MAX_FREE_ENERGY_GAP, LabelKeySelector
from zoo.data.read_options import ReadOptions
from zoo.data.readers.block import LEVEL_KEY, Block, ExcludedFrame, ParseError, TruncatedFileError
from zoo.errors import FileError, ZooError, summarize_error

MAX_S_VALUES = 10  # Enough to distinguish a spin from a continuous quantity, such as an entropy.


class FileConverter:
    """A single-use iterable of `Columns` in eV and Å. `source` is complete after the iteration.

    Args:
        name: The path of the file, or the name of an in-memory dataset, for messages.
        blocks: A lazy reader, whose exceptions are raised as `FileError`.
    """

    def __init__(
        self, name: str, blocks: Iterator[Block | ExcludedFrame], options: ReadOptions
    ) -> None:
        self.name, self.blocks, self.options = name, blocks, options
        self.selector = LabelKeySelector(options)
        self.frame_count = 0
        self.last_frame_number = 0  # Counts from 1, and includes the excluded frames.
        self.exclusions: dict[str, list[int]] = {}
        self.units = units.Units("eV", "Å", "eV/Å", "eV/Å³")
        self.has_fixed_units = False
        self.masked_atom_count = 0
        self.spin_key: str | None = None
        self.s_values: set[float] = set()
        self.levels: dict[str, str] = {}

    @property
    def source(self) -> Source:
        return Source(
            self.name,
            self.frame_count,
            self.units,
            self.selector.get_label_keys(),
            self._is_gradient(self.selector.first_keys),
            self.has_fixed_units,
            self.exclusions,
            self.masked_atom_count,
            self.spin_key,
            sorted(self.s_values),
            self.levels,
        )

    def __iter__(self) -> Iterator[Columns]:
        try:
            yield from self._convert_blocks()
        except FileError:
            raise
        except ParseError as error:
            raise FileError(self.name, f"{error.cause}.", error.location) from None
        except ZooError as error:
            raise self._build_file_error(error) from None
        except PermissionError as error:
            raise FileError(self.name, f"cannot be read: {error.strerror}.") from None
        except Exception as error:  # Parsers raise arbitrary exception types for a corrupt file.
            raise FileError(
                self.name,
                f"is corrupt, or not in the format that its name implies "
                f"({summarize_error(error)}).",
                f"after frame {self.last_frame_number}" if self.last_frame_number else None,
            ) from error

    def _build_file_error(self, error: ZooError, frame: int | None = None) -> FileError:
        return FileError(self.name, f"{str(error).rstrip('.')}.", frame=frame)

    def _exclude_frame(self, reason: str) -> None:
        self.last_frame_number += 1
        self.exclusions.setdefault(reason, []).append(self.last_frame_number)

    def _convert_blocks(self) -> Iterator[Columns]:
        try:
            for block in self.blocks:
                if isinstance(block, ExcludedFrame):
                    self._exclude_frame(block.reason)
                    continue
                try:
                    yield self._convert_block(block)
                except ZooError as error:
                    index = error.index if isinstance(error, InvalidFrameError) else 0
                    raise self._build_file_error(
                        error, self.last_frame_number + index + 1
                    ) from None
        except TruncatedFileError:
            if not self.last_frame_number:
                raise
            self._exclude_frame("truncated by the end of the file")
        if not self.last_frame_number:
            raise ZooError("has no frames")
        if self.frame_count:
            self.selector.check_file_keys(self.name)

    def _convert_block(self, block: Block) -> Columns:
        keys = self.selector.select_keys(
            block.fields, block.positions.shape[1], block.fallback_keys
        )
        if block.has_fixed_units and not self.has_fixed_units:
            # The reader has converted the values, so a unit option would convert them twice.
            self.has_fixed_units, self.options = True, ReadOptions(labels=self.options.labels)
        previous_units, self.units = self.units, self._resolve_units(block)
        if self.frame_count and self.units != previous_units:
            raise ZooError(
                f"the units differ from the previous frame's: expected {previous_units}, "
                f"got {self.units}"
            )
        if "energy" in keys:
            # In a program's output, both energies are from one calculation.
            max_gap = np.inf if block.has_fixed_units else MAX_FREE_ENERGY_GAP / self.units.to_ev
            keys["energy"] = self.selector.select_energy_key(
                block.fields, keys["energy"], max_gap * (block.numbers > 0).sum(axis=-1)
            )
        columns, masked_atom_count = build_columns(
            block,
            keys,
            self.units,
            is_gradient=self._is_gradient(keys),
            is_virial=self._is_virial(keys),
            masks_zeroed_forces=not self.options.is_format_1,
        )
        frame_count = len(block.positions)
        self.masked_atom_count += masked_atom_count
        self.spin_key = self.spin_key or find_spin_key(block)
        if len(self.s_values) < MAX_S_VALUES and "S" in block.fields:
            values = read_scalar(block.fields, ("S",), frame_count)
            self.s_values.update(np.unique(values[np.isfinite(values)])[:MAX_S_VALUES].tolist())
        if block.has_fixed_units and LEVEL_KEY in block.fields:
            self.levels[str(self.frame_count)] = str(block.fields[LEVEL_KEY][0])
        self.frame_count += frame_count
        self.last_frame_number += frame_count
        return mask_zero_weight_labels(columns)

    def _resolve_units(self, block: Block) -> units.Units:
        """Return the units of `block`, by precedence: options, file metadata, format defaults."""
        options, declared, keys = self.options, block.declared_units, self.selector.first_keys
        # The unit of a selected field overrides the unit of its label.
        label_units = {
            **declared,
            **{x: declared[key] for x, key in keys.items() if key in declared},
        }
        energy = units.parse_energy_unit(
            options.energy_unit or label_units.get("energy") or block.default_energy_unit
        )
        length = units.parse_length_unit(
            options.length_unit or declared.get("length") or block.default_length_unit
        )
        force = options.force_unit or label_units.get("forces") or f"{energy}/{length}"
        is_virial = self._is_virial(keys)
        virial = declared.get("virial", energy)
        if is_virial and not options.energy_unit and units.parse_energy_unit(virial) != energy:
            raise ZooError(f"the virial is in {virial}: expected the energy unit, {energy}")
        stress = options.stress_unit or (declared if is_virial else label_units).get("stress")
        return units.Units(
            energy,
            length,
            units.parse_force_unit(force),
            units.parse_stress_unit(stress or f"{energy}/{length}3"),
        )

    def _is_gradient(self, keys: dict[str, str]) -> bool:
        if self.options.forces_are_gradients is not None:
            return self.options.forces_are_gradients
        return "grad" in keys.get("forces", "").lower()

    def _is_virial(self, keys: dict[str, str]) -> bool:
        key = keys.get("stress", "").lower()
        return "virial" in key or key == (self.options.virial_key or "virial").lower()
