import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from torch_geometric.data import Batch, Data

from tests.helpers import SMALL_NETWORK, create_random_potential, generate_copper_frames
from zoo import ZooError
from zoo.data.systems import build_system_batch

STRUCTURES = [
    Atoms(molecule("CH3OH"), info={"total_charge": 1, "multiplicity": 2}),
    *generate_copper_frames(1),
    Atoms("H"),
    bulk("Cu"),
    fcc111("Cu", (2, 2, 2), vacuum=6),
]
CPU = torch.device("cpu")


def convert_to_data(atoms):
    arrays = dict(z=atoms.numbers, pos=atoms.positions, cell=atoms.cell[None], pbc=atoms.pbc[None])
    return Data(**{name: torch.tensor(array) for name, array in arrays.items()})


def test_batch_contains_geometry_and_electronic_state():
    systems = create_random_potential(SMALL_NETWORK).create_batch(STRUCTURES)
    for index, atoms in enumerate(STRUCTURES):
        assert systems.z[systems.batch == index].tolist() == atoms.numbers.tolist()
        assert systems.pos[systems.batch == index].tolist() == atoms.positions.tolist()
        assert systems.cell[index].tolist() == atoms.cell.tolist()
        assert systems.pbc[index].tolist() == atoms.pbc.tolist()
    assert systems.charge.tolist() == [1, 0, 0, 0, 0]
    np.testing.assert_equal(systems.multiplicity.numpy(), [2, *[np.nan] * 4])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_device_neighbor_table_matches_host_table(device):
    potential = create_random_potential(SMALL_NETWORK).to(device)
    for structures in (STRUCTURES, [Atoms("H")], [bulk("Cu", a=6) * 10, molecule("H2O")]):
        systems = build_system_batch(structures, potential.cutoff, torch.float64, potential.device)
        expected = potential(potential.create_batch(structures).to(potential.device), stress=True)
        torch.testing.assert_close(potential(systems, stress=True), expected)


def test_device_neighbor_table_rejects_coincident_atoms():
    with pytest.raises(ZooError, match="atoms 1 and 2 have the same position"):
        build_system_batch([molecule("H2O"), Atoms("H2")], 5.0, torch.float64, CPU)


def test_predict_accepts_torch_geometric_input():
    potential, items = create_random_potential(SMALL_NETWORK), map(convert_to_data, STRUCTURES)
    batch = Batch.from_data_list(list(items))
    torch.testing.assert_close(potential.predict(batch, True), potential.predict(STRUCTURES, True))
    assembled = Data(z=batch.z, pos=batch.pos, batch=batch.batch, cell=batch.cell, pbc=batch.pbc)
    torch.testing.assert_close(potential.predict(assembled), potential.predict(STRUCTURES))
    torch.testing.assert_close(potential.predict(batch[:2]), potential.predict(STRUCTURES[:2]))
    single = Data(z=batch[0].z, pos=batch[0].pos)
    torch.testing.assert_close(potential.predict(single), potential.predict(STRUCTURES[0]))
    potential.domain = potential.domain._replace(charges=[0.0])
    with pytest.raises(ZooError, match="structure 1 has the charge -1"):
        potential.predict(single.update(Data(charge=torch.tensor([-1]))))
