"""Electronic states and formulas outside a network's training data."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule

import zoo
from tests.helpers import SMALL_NETWORK, attach_labels, load_ethanol_frames, run_cli, write_xyz
from tests.potentials.smirnoff.test_potential import ROCK_SALT
from zoo.data.molecules import generate_conformer
from zoo.data.reading import read_frames
from zoo.data.selection import mask_isolated_atom_references, select_all_frames
from zoo.potentials.neural import NeuralPotential
from zoo.potentials.reference_energy_fit import ReferenceEnergyFitter, initialize_potential


def initialize_from_frames(potential, frames, path):
    data = read_frames(write_xyz(path, frames))
    subset = select_all_frames(data).filter_frames(~mask_isolated_atom_references(data))
    initialize_potential(potential, [ReferenceEnergyFitter(potential, subset)])
    return potential


def create_water(**info):
    atoms = molecule("H2O")
    atoms.info |= info
    return atoms


def create_cation_from_initial_charges():
    atoms = create_water()
    atoms.set_initial_charges([1, 0, 0])
    return atoms


@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        (create_water(charge=1), "charge 1"),
        (create_water(Total_Charge=np.array([-1.0])), "charge -1"),
        (create_water(charge="2"), "charge 2"),
        (create_cation_from_initial_charges(), "charge 1"),
        (create_water(multiplicity=3), "multiplicity 3"),
        (create_water(spin=3), "spin 3"),
        (create_water(uhf=2), "multiplicity 3"),
        (create_water(charge="plus"), "must be one number"),
    ],
)
def test_state_outside_training_domain_is_rejected(atoms, message):
    calculator = zoo.Calculator("qm7x", compile=False)
    calculator.get_potential_energy(create_water())  # Populate the calculator's result cache.
    with pytest.raises(zoo.ZooError, match=message):
        calculator.get_potential_energy(atoms)
    with pytest.raises(zoo.ZooError, match=f"structure 2 .*{message}"):
        calculator.potential.predict([create_water(), atoms])


def test_domain_records_states_of_training_frames(tmp_path):
    potential = initialize_from_frames(
        NeuralPotential(SMALL_NETWORK, False), load_ethanol_frames(3), tmp_path / "neutral.xyz"
    )
    for info in ({}, {"charge": 0, "multiplicity": 1}, {"spin": 0}, {"spin": 1}):
        potential.check_state(create_water(**info))
    with pytest.raises(zoo.ZooError, match="multiplicity 2, and the model was trained on 1"):
        potential.check_state(create_water(multiplicity=2))

    cations = load_ethanol_frames(3)
    for atoms in cations:
        atoms.info["charge"] = 1
    initialize_from_frames(potential, cations, tmp_path / "cations.xyz")
    potential.check_state(create_water(charge=1, multiplicity=2))
    with pytest.raises(zoo.ZooError, match="charge 0, and the model was trained on 1"):
        potential.check_state(create_water(charge=0))


@pytest.mark.parametrize(("carbon_shift", "is_flagged"), [(0.0, False), (400.0, True)])
def test_fine_tuning_with_shifted_reference_energies_flags_undetermined_formulas(
    tmp_path, caplog, carbon_shift, is_flagged
):
    potential, frames = zoo.load("qm7x", compile=False), []
    for atoms in map(molecule, ["CH3CH2OH", "H3CNH2"]):
        energy = potential.predict(atoms).energy.item() + carbon_shift * atoms.symbols.count("C")
        frames.append(attach_labels(atoms, energy=energy))
    initialize_from_frames(potential, frames, tmp_path / "two_formulas.xyz").uncertainty = None
    calculator = zoo.Calculator(potential)
    for name, is_determined in [("CH3OCH3", True), ("CH3OH", False), ("C3H8", False)]:
        calculator.get_potential_energy(molecule(name))
        assert bool(calculator.doubt()) == (is_flagged and not is_determined)
    assert caplog.text.count("do not determine the reference energy of CH4O") == int(is_flagged)


def test_isolated_atom_labels_determine_all_reference_energies(tmp_path):
    isolated_atoms = [
        attach_labels(Atoms([z]), energy=energy)
        for z, energy in {1: -13.6, 6: -1028.0, 8: -2040.0}.items()
    ]
    potential = initialize_from_frames(
        NeuralPotential(SMALL_NETWORK, False),
        isolated_atoms + load_ethanol_frames(3),
        tmp_path / "a.xyz",
    )
    assert potential.domain.has_reference_energy(molecule("CH3OH").numbers)


@pytest.mark.parametrize(
    ("info", "message"),
    [({"total_charge": 1}, "charge 1"), ({"multiplicity": 3}, "multiplicity 3")],
)
def test_smirnoff_rejects_state_inconsistent_with_smiles(info, message):
    atoms = generate_conformer("CCO").copy()
    calculator = zoo.Calculator("small.offxml", smiles="CCO")
    atoms.info = {"charge": 0, "multiplicity": 1}
    calculator.get_potential_energy(atoms)
    atoms.info |= info
    with pytest.raises(zoo.ZooError, match=f"{message}, and its SMILES"):
        calculator.get_potential_energy(atoms)


def test_predict_command_rejects_triplet(tmp_path, capsys):
    path = write_xyz(tmp_path / "water.xyz", [create_water(multiplicity=m) for m in (1, 3)])
    arguments = ["--ckpt_path", "qm7x", "--data.path", path, "--output", tmp_path / "out.xyz"]
    assert run_cli("predict", *arguments) == 1
    assert "frame 2: has spin 3" in capsys.readouterr().err


def test_predict_command_checks_domain_of_start_from_model(tmp_path, capsys):
    atom = Atoms("O", info={"multiplicity": 3})
    path = write_xyz(tmp_path / "a.xyz", [atom, create_water(), create_water(charge=-3)])
    arguments = ["--model.start_from", "qm7x", "--data.path", path, "--output", tmp_path / "b.xyz"]
    assert run_cli("predict", *arguments) == 1
    assert "frame 3: has the charge -3" in capsys.readouterr().err
    assert run_cli("predict", *arguments, "--data.charge=any") == 0


def test_relax_command_infers_default_charge_from_smiles(tmp_path):
    force_field = tmp_path / "ions.offxml"
    force_field.write_text(ROCK_SALT)
    path = write_xyz(tmp_path / "sodium.xyz", [Atoms("Na")])
    arguments = [force_field, path, "--smiles=[Na+]", "--output", tmp_path / "a.xyz"]
    assert run_cli("relax", *arguments) == 0
    assert run_cli("relax", *arguments, "--overwrite", "--charge=0") == 1
