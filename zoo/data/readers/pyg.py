"""A reader of in-memory torch-geometric datasets. It does not import torch_geometric.

Each `Data` item has `z` or `atomic_numbers` [atoms] and `pos` [atoms, 3]. `cell` ([3, 3] or
[1, 3, 3], with vectors in rows) and `pbc` (one or three flags) are optional. The other attributes,
such as `energy`, `force`, `stress`, `charge` and `spin`, are read like the keys of a file.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import batched, groupby
from typing import Any

import numpy as np

from zoo.data.readers.block import Block, convert_to_array, count_block_frames, find_declared_units
from zoo.errors import FileError, ZooError, summarize_error

# Despite its name, `dy` has the forces in the datasets of TorchMD-Net, Equiformer and ViSNet.
FALLBACK_KEYS = {"energy": ("y",), "forces": ("neg_dy", "dy")}

Attributes = dict[str, np.ndarray]


def format_dataset_name(dataset: object) -> str:
    return f"<{type(dataset).__name__} dataset>"


def _convert_attribute(value: Any) -> np.ndarray:
    if hasattr(value, "is_floating_point"):  # A tensor. NumPy has no bfloat16.
        value = value.detach().cpu()
        value = value.double() if value.is_floating_point() else value
    return convert_to_array(value)


def _read_attributes(item: Any) -> Attributes:
    """Return the attributes of `item` as arrays, with `z`, `pos`, `cell` and `pbc` validated."""
    if not hasattr(item, "to_dict"):
        raise ZooError(f"expected a torch-geometric `Data`, got {type(item).__name__}")
    # Edge attributes are not labels, and their varying shapes would prevent stacking.
    attributes = {
        key: _convert_attribute(value)
        for key, value in item.to_dict().items()
        if not key.startswith("edge_")
    }
    if "z" not in attributes and "atomic_numbers" in attributes:
        attributes["z"] = attributes.pop("atomic_numbers")
    for key in ("z", "pos"):
        if key not in attributes:
            raise ZooError(f"has no `{key}`. Available attributes: {', '.join(attributes)}")
    atom_count = attributes["z"].size
    valid_shapes: dict[str, list[tuple[int, ...]]] = {
        "z": [(atom_count,), (atom_count, 1)],
        "pos": [(atom_count, 3)],
        "cell": [(3, 3), (1, 3, 3)],
        "pbc": [(3,), (1, 3), (1,), ()],
    }
    for key, shapes in valid_shapes.items():
        if (values := attributes.get(key)) is None:
            continue
        if values.dtype.kind not in "fiub" or values.shape not in shapes:
            raise ZooError(
                f"`{key}` is {values.dtype} of shape {values.shape}: expected numbers of shape "
                + " or ".join(map(str, shapes))
            )
        # A single `pbc` flag applies to all axes.
        is_complete = values.size == math.prod(shapes[0])
        attributes[key] = values.reshape(shapes[0]) if is_complete else values.repeat(3)
    if (attributes["z"] < 1).any():  # `Block` would drop such atoms as padding.
        raise ZooError(f"`z` contains {attributes['z'].min()}: expected atomic numbers from 1")
    return attributes


def _iterate_items(dataset: Sequence[Any]) -> Iterator[Attributes]:
    name = format_dataset_name(dataset)
    is_single_graph = hasattr(dataset, "to_dict") and not hasattr(dataset, "num_graphs")
    if is_single_graph or not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise FileError(name, "expected a torch-geometric dataset or a list of `Data`.")
    for index in range(len(dataset)):
        try:
            yield _read_attributes(dataset[index])
        except ZooError as error:
            raise FileError(name, f"{error}.", f"index {index}", index + 1) from None
        except Exception as error:  # A dataset's loading code and transforms may raise any type.
            cause = f"cannot be loaded ({type(error).__name__}: {summarize_error(error)})."
            raise FileError(name, cause, f"index {index}", index + 1) from error


def _get_layout(attributes: Attributes) -> tuple[dict[str, tuple], dict[str, str]]:
    """Return the shape and type of each attribute, and the declared units."""
    shapes = {key: (values.shape, values.dtype.kind) for key, values in attributes.items()}
    return shapes, find_declared_units(attributes)


def read_pyg_blocks(dataset: Sequence[Any]) -> Iterator[Block]:
    """Yield the items of `dataset` in order. Consecutive items of one layout share a block."""
    for (shapes, declared_units), group in groupby(_iterate_items(dataset), _get_layout):
        (atom_count,), _ = shapes["z"]
        for items in batched(group, count_block_frames(atom_count)):
            fields = {key: np.stack([item[key] for item in items]) for key in shapes}
            yield Block(
                numbers=fields.pop("z"),
                positions=fields.pop("pos"),
                cell=fields.pop("cell", None),
                pbc=fields.pop("pbc", None),
                fields=fields,
                declared_units=declared_units,
                fallback_keys=FALLBACK_KEYS,
            )
