"""Training batches padded to static shapes, assembled on the device that stores the frames."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from zoo.data.batches import WEIGHT_NAMES, Batch, BatchDataset
from zoo.data.graph import PADDING_DISTANCE, Graph, round_up_size
from zoo.data.systems import SYSTEM_FIELDS, SystemBatch
from zoo.utils.devices import copy_to_device

CHUNK_ATOMS = 20_000  # Frames are copied to the device in chunks of this many atoms.
MAX_RESIDENT_ATOMS = 2_000_000  # The neighbor search precedes the first step, at 10 µs per atom.
BYTES_PER_EDGE = 32  # A float64 vector and two int32 indices.
# Each label's value for a frame that lacks it, and for the padding frame.
FRAME_DEFAULTS = {"energy": np.nan, "stress": np.nan, "sizes": 1, "volume": 1.0}
FRAME_DEFAULTS |= dict.fromkeys(WEIGHT_NAMES, 1.0)


def _append_row(parts: Sequence[Tensor], value: float) -> Tensor:
    return torch.cat([*parts, torch.full_like(parts[0][:1], value)])


def _concatenate_labels(batches: Sequence[Batch], name: str, default: float) -> Tensor:
    """Concatenate the label `name` of `batches`, and append a row of `default`."""
    example = next(batch[name] for batch in batches if name in batch)[:1]
    row = torch.full_like(example, default)
    parts = [batch.get(name, row.expand(batch.frame_count, *row.shape[1:])) for batch in batches]
    return _append_row(parts, default)


def _stack_tables(graphs: Sequence[Graph], neighbor_count: int) -> tuple[Tensor, Tensor]:
    """Concatenate the neighbor tables `graphs`, and append a row without edges.

    Returns:
        The edge vectors [atoms + 1, neighbor_count, 3] in Å.
        [2, atoms + 1, neighbor_count]: each neighbor's row relative to the edge's row, and the
        column of the reverse edge. Neither changes when a frame moves to other rows.
    """
    shape = sum(len(graph.numbers) for graph in graphs) + 1, neighbor_count
    vectors = graphs[0].vectors.new_tensor([PADDING_DISTANCE, 0, 0]).repeat(*shape, 1)
    links = graphs[0].reverse.new_zeros(2, *shape, dtype=torch.int32)
    links[1] = torch.arange(neighbor_count, device=links.device)
    start = 0
    for graph in graphs:
        row_count, width = graph.reverse.shape
        block = slice(start, start + row_count), slice(width)
        vectors[block] = graph.vectors
        links[0][block] = graph.neighbors - torch.arange(row_count, device=links.device)[:, None]
        links[1][block] = graph.reverse % width
        start += row_count
    return vectors, links


class FrameTable:
    """Concatenated neighbor tables and labels, from which padded batches are gathered.

    A padded batch ends with an unlabeled padding frame, which contains the padding atoms.

    Args:
        batches: Batches of single structures, on the table's device.
    """

    def __init__(self, batches: Iterable[Batch]) -> None:
        batches = list(batches)
        graphs = [batch.inputs.graph for batch in batches]
        self.has_forces = any(batch.has_forces for batch in batches)
        self.neighbor_count = round_up_size(max(graph.reverse.shape[1] for graph in graphs))
        self.vectors, self.links = _stack_tables(graphs, self.neighbor_count)
        self.numbers = torch.cat([*(graph.numbers for graph in graphs), graphs[0].numbers[:1]])
        self.forces = _concatenate_labels(batches, "forces", np.nan)
        self.positions = _append_row([batch.inputs.pos for batch in batches], 0)
        self.system_fields = {
            name: _append_row([getattr(batch.inputs, name) for batch in batches], default)
            for name, default in SYSTEM_FIELDS.items()
        }
        self.frame_labels = {
            name: _concatenate_labels(batches, name, default)
            for name, default in FRAME_DEFAULTS.items()
            if any(name in batch for batch in batches)
        }
        # On the host, so that choosing a batch's shape does not synchronize with the device.
        self.sizes = self.frame_labels["sizes"][:-1].cpu().numpy()
        self.starts = np.cumsum(self.sizes) - self.sizes
        edge_counts = (self.vectors[:-1, :, 0] != PADDING_DISTANCE).sum(1).cpu().numpy()
        self.widths = np.maximum.reduceat(edge_counts, self.starts).clip(min=2)
        self.max_size, self.max_width = int(self.sizes.max()), int(self.widths.max())

    def gather_batch(self, indices: np.ndarray, is_whole_dataset: bool = False) -> Batch:
        """Return the frames at `indices` of this table as one padded batch.

        Args:
            is_whole_dataset: Whether all batches of the run come from this table. The padded shape
                then never exceeds the size of its largest frames.
        """
        sizes, frame_count = self.sizes[indices], len(indices)
        atom_count = round_up_size(int(sizes.sum()) + 1)
        width = round_up_size(int(self.widths[indices].max()))
        if is_whole_dataset:
            atom_count = min(atom_count, frame_count * self.max_size + 1)
            width = min(width, self.max_width)
        frame = np.arange(frame_count + 1).repeat([*sizes, atom_count - sizes.sum()])
        shifts = np.append(self.starts[indices] - (np.cumsum(sizes) - sizes), len(self.numbers))
        rows = np.minimum(np.arange(atom_count) + shifts[frame], len(self.numbers) - 1)
        packed = np.concatenate([rows, frame, np.arange(atom_count), indices, [len(self.sizes)]])
        atom_rows, system_index, atom_indices, frame_rows = copy_to_device(
            torch.from_numpy(packed), self.numbers.device
        ).split([atom_count] * 3 + [frame_count + 1])

        row_offsets, reverse_columns = self.links[:, :, :width].index_select(1, atom_rows)
        neighbors = row_offsets + atom_indices[:, None]
        graph = Graph(
            numbers=self.numbers.index_select(0, atom_rows),
            vectors=self.vectors[:, :width].index_select(0, atom_rows),
            neighbors=neighbors,
            reverse=reverse_columns.add(neighbors, alpha=width),
        )
        fields = {name: x.index_select(0, frame_rows) for name, x in self.system_fields.items()}
        positions = self.positions.index_select(0, atom_rows)
        return Batch(
            inputs=SystemBatch(graph, positions, system_index, **fields),
            has_forces=self.has_forces,
            frame_count=frame_count,
            forces=self.forces.index_select(0, atom_rows),
            **{name: rows.index_select(0, frame_rows) for name, rows in self.frame_labels.items()},
        )


class StreamedBatchDataset(Dataset):
    """A dataset that maps an array of frame indices to a padded batch on the host."""

    def __init__(self, batches: BatchDataset) -> None:
        self.batches = batches

    def __getitem__(self, indices: np.ndarray) -> Batch:
        return FrameTable([self.batches[indices]]).gather_batch(np.arange(len(indices)))


class ResidentBatchDataset(Dataset):
    """A dataset that maps frame indices to a padded batch, from a `FrameTable` on `device`."""

    def __init__(self, batches: BatchDataset, device: torch.device) -> None:
        subset = batches.subset
        self.table = FrameTable(
            batches[part].to(device) for part in subset.split_batches(CHUNK_ATOMS)
        )
        self.table_indices = np.empty(len(subset.frames), dtype=np.int64)
        self.table_indices[subset.indices] = np.arange(len(subset))

    def __getitem__(self, indices: np.ndarray) -> Batch:
        return self.table.gather_batch(self.table_indices[indices], is_whole_dataset=True)


def can_stay_on_device(batches: BatchDataset, device: torch.device) -> bool:
    """Return True if the estimated size of `batches` is at most 10% of `device`'s free memory."""
    subset = batches.subset
    atom_count = len(subset) * subset.mean_atom_count
    if atom_count > MAX_RESIDENT_ATOMS:
        return False
    free_bytes = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else math.inf
    width = batches.collate_inputs(subset.sample_frames(CHUNK_ATOMS).indices).graph.reverse.shape[1]
    return atom_count * width * BYTES_PER_EDGE <= free_bytes / 10
