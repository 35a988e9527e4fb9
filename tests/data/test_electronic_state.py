from ase import Atoms

from zoo.data.electronic_state import set_state


def test_set_state_replaces_aliases_of_specified_quantity():
    atoms = Atoms("O2", info={"Total_Charge": 1, "q": 1, "uhf": 1, "Spin": 0.5, "name": "oxygen"})
    set_state(atoms, charge=0)
    assert atoms.info == {"charge": 0, "uhf": 1, "Spin": 0.5, "name": "oxygen"}
    set_state(atoms, multiplicity=3)
    assert atoms.info == {"charge": 0, "multiplicity": 3, "name": "oxygen"}
