"""Tests of reading torch-geometric datasets, against the same frames in extxyz."""

import numpy as np
import pytest
import torch
from ase import units
from torch_geometric.data import Batch, Data, InMemoryDataset

from tests.helpers import generate_copper_frames, load_ethanol_frames, write_xyz
from zoo.data.read_options import ReadOptions
from zoo.data.reading import iterate_original_structures, read_frames, read_pyg_dataset
from zoo.errors import FileError, ZooError

KCAL = units.kcal / units.mol
FRAMES = load_ethanol_frames(8)


class MD17(InMemoryDataset):
    def __init__(self, items):
        super().__init__()
        self.data, self.slices = self.collate(items)


def build_items(frames=FRAMES, energy_key="energy", forces_key="force", scale=1.0, **attributes):
    return [
        Data(
            z=torch.tensor(atoms.numbers),
            pos=torch.tensor(atoms.positions),
            **{
                energy_key: torch.tensor([atoms.get_potential_energy()], dtype=float) * scale,
                forces_key: torch.tensor(atoms.get_forces(), dtype=float) * scale,
            },
            **attributes,
        )
        for atoms in frames
    ]


def assert_matches_extxyz(frames, structures, tmp_path):
    expected = read_frames(write_xyz(tmp_path / "a.xyz", structures)).columns
    for name, column in expected._asdict().items():
        actual = getattr(frames.columns, name)
        assert actual.dtype == column.dtype, name
        np.testing.assert_allclose(actual, column, rtol=1e-12, atol=1e-7, err_msg=name)


@pytest.mark.parametrize(
    ("energy_key", "forces_key"),
    [("energy", "force"), ("y", "forces"), ("y", "dy"), ("y", "neg_dy")],
)
def test_label_attributes_match_extxyz(tmp_path, energy_key, forces_key):
    frames = read_pyg_dataset(build_items(FRAMES, energy_key, forces_key), ReadOptions())
    assert_matches_extxyz(frames, FRAMES, tmp_path)
    assert frames.sources[0].keys == {"energy": energy_key, "forces": forces_key}


@pytest.mark.parametrize(
    ("build_dataset", "name"),
    [(MD17, "<MD17 dataset>"), (Batch.from_data_list, "<DataBatch dataset>")],
)
def test_dataset_is_named_by_class_and_bypasses_cache(tmp_path, monkeypatch, build_dataset, name):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("zoo.data.readers.block.MAX_BLOCK_ATOMS", 30)
    with monkeypatch.context() as patch:
        patch.setattr("zoo.data.store.MAX_BYTES_IN_MEMORY", 0)
        frames = read_pyg_dataset(build_dataset(build_items()))
    assert not (tmp_path / "cache").exists()
    assert frames.format_location(4) == f"{name}, frame 5"
    assert_matches_extxyz(frames, FRAMES, tmp_path)


@pytest.mark.parametrize(
    ("cell_shape", "pbc"),
    [((3, 3), None), ((1, 3, 3), torch.ones(1, 3, dtype=bool)), ((3, 3), True)],
)
def test_mixed_periodic_and_charged_items_match_extxyz(tmp_path, cell_shape, pbc):
    crystals, cations = generate_copper_frames(3), load_ethanol_frames(2)
    crystal_items = build_items(crystals, pbc=pbc)
    for item, atoms in zip(crystal_items, crystals, strict=True):
        item.cell = torch.tensor(atoms.cell.array).reshape(cell_shape)
        item.stress = torch.tensor(atoms.get_stress(voigt=False)).reshape(cell_shape)
    for atoms in cations:
        atoms.info |= {"charge": 1, "multiplicity": 2}
    cation_items = build_items(cations, charge=torch.tensor([1]), multiplicity=2)
    frames = read_pyg_dataset(cation_items + crystal_items + build_items())
    assert_matches_extxyz(frames, cations + crystals + FRAMES, tmp_path)


def test_kcal_labels_require_energy_unit(tmp_path):
    dataset = MD17(build_items(scale=1 / KCAL))
    with pytest.raises(ZooError, match=r"<MD17 dataset>: .*--data\.energy_unit kcal/mol"):
        read_pyg_dataset(dataset)
    frames = read_pyg_dataset(dataset, ReadOptions(energy_unit="kcal/mol"))
    assert_matches_extxyz(frames, FRAMES, tmp_path)
    frames = read_pyg_dataset(build_items(scale=1 / KCAL, energy_unit="kcal/mol"))
    assert_matches_extxyz(frames, FRAMES, tmp_path)


def test_gradients_in_dy_require_sign_option(tmp_path):
    items = build_items(forces_key="dy")
    for item in items:
        item.dy = -item.dy
    with pytest.raises(ZooError, match=r"--data\.forces_are_gradients true"):
        read_pyg_dataset(items)
    frames = read_pyg_dataset(items, ReadOptions(forces_are_gradients=True))
    assert_matches_extxyz(frames, FRAMES, tmp_path)


def test_energy_attribute_and_key_option_override_y(tmp_path):
    targets = torch.zeros(1, 19)
    assert_matches_extxyz(read_pyg_dataset(build_items(y=targets)), FRAMES, tmp_path)
    items = build_items(energy_key="u0", y=targets)
    with pytest.raises(FileError, match=r"frame 1: y cannot be read as energy.*\(1, 19\)"):
        read_pyg_dataset(items)
    assert_matches_extxyz(read_pyg_dataset(items, ReadOptions(energy_key="u0")), FRAMES, tmp_path)


def test_unrelated_attributes_and_autograd_tensors_are_accepted(tmp_path):
    items = build_items(name="ethanol", bonds=[[0, 1], [2]], adjacency=torch.eye(9).to_sparse())
    for index, item in enumerate(items):
        item.edge_index = torch.zeros(2, index, dtype=int)
        item.pos = item.pos.float().requires_grad_()
        item.atomic_numbers, item.z = item.z.float(), None
    columns = read_pyg_dataset(items).columns
    expected = np.concatenate([atoms.positions for atoms in FRAMES])
    np.testing.assert_allclose(columns.positions, expected, atol=1e-6)


def test_unlabeled_items_require_labels_false():
    items = [Data(z=item.z, pos=item.pos) for item in build_items()]
    with pytest.raises(FileError, match="<list dataset>: has no energies"):
        read_pyg_dataset(items)
    frames = read_pyg_dataset(items, ReadOptions(labels=False))
    assert list(iterate_original_structures(frames)) == [None] * len(items)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("z", None, "index 2: has no `z`. Available attributes: .*pos"),
        ("z", torch.arange(9), "index 2: `z` contains 0"),
        ("z", torch.full([9], 200), "an atomic number is invalid"),
        ("pos", torch.zeros(8, 3), r"index 2: `pos` .* \(8, 3\): expected .* \(9, 3\)"),
        ("pos", torch.full([9, 3], torch.nan), "a coordinate is not finite"),
        ("cell", torch.ones(3), r"index 2: `cell` .* expected .* \(3, 3\) or \(1, 3, 3\)"),
        ("pbc", "TTT", "index 2: `pbc` .* expected numbers"),
        ("pbc", True, "no cell vector"),
        ("force", torch.zeros(4, 3), "force cannot be read as forces"),
        ("energy_unit", "hartree", "the units differ"),
    ],
)
def test_invalid_attribute_error_reports_item(key, value, message):
    items = build_items()
    items[2][key] = value
    with pytest.raises(FileError, match=f"<list dataset>, frame 3.*{message}"):
        read_pyg_dataset(items)


def test_transform_error_reports_item():
    dataset = MD17(build_items())
    dataset.transform = lambda item: item.missing_attribute
    with pytest.raises(FileError, match=r"index 0: cannot be loaded \(AttributeError"):
        read_pyg_dataset(dataset)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ([], "has no frames"),
        (FRAMES, "index 0: expected a torch-geometric `Data`, got Atoms"),
        (build_items()[0], "expected a torch-geometric dataset or a list"),
        (iter([]), "expected a torch-geometric dataset or a list"),
    ],
    ids=["empty", "atoms", "single item", "iterator"],
)
def test_invalid_container_raises_error(dataset, message):
    with pytest.raises(FileError, match=message):
        read_pyg_dataset(dataset)
