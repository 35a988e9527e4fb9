import json
import re
import signal
import subprocess
import time
from functools import partial

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase import units
from ase.build import bulk, molecule
from ase.constraints import FixAtoms
from rdkit import Chem

from tests.helpers import build_command, load_ethanol_frames, run_cli, write_xyz
from tests.potentials.smirnoff.helpers import ARGON
from zoo import Calculator, ZooError
from zoo.data.molecules import embed_molecule
from zoo.data.structure import read_starting_structures

SIGMA, EPSILON = 3.4, 0.238


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CXX", "no-compiler")  # A background compilation would outlive the test.
    (tmp_path / "argon.offxml").write_text(ARGON.format(sigma=SIGMA, epsilon=EPSILON))


def test_default_md_conserves_energy_and_momentum(tmp_path):
    assert run_cli("md", "ethanol", "CCO", "--steps", 150) == 0
    (path,) = tmp_path.glob("runs/*/trajectory.xyz")
    frames, table = ase.io.read(path, ":"), pd.read_csv(path.with_suffix(".csv"))
    assert [atoms.info["time_fs"] for atoms in frames] == list(np.arange(151) / 2)
    assert np.abs(frames[0].get_forces()).max() < 0.05
    assert np.abs(frames[-1].get_momenta().sum(axis=0)).max() < 1e-4
    assert np.abs(frames[-1].get_angular_momentum()).max() < 1e-3
    np.testing.assert_allclose(table["total [eV]"], [a.get_total_energy() for a in frames], 0, 1e-6)
    assert table["total [eV]"].std() < 0.03 * table["kinetic [eV]"].std()


def test_npt_reproduces_solid_argon_density():
    """At 20 K, classical Lennard-Jones argon is within 3% of the static crystal's 1.84 g/cm³."""
    atoms = bulk("Ar", a=5.5, cubic=True) * 2
    options = ["--ensemble", "npt", "--temperature", 20, "--time_step", 20, "--steps", 400]
    path = write_xyz("start.xyz", atoms)
    assert (
        run_cli("md", "argon.offxml", path, "--smiles", "[Ar]", *options, "--output", "a.xyz") == 0
    )
    assert pd.read_csv("a.csv")["density [g/cm³]"][100:].mean() == pytest.approx(1.81, rel=0.04)


def test_nvt_reaches_target_temperature_and_satisfies_constraints():
    options = ["--ensemble", "NVT", "--temperature", 600, "--time_step", 2, "--steps", 600]
    assert run_cli("md", "small.offxml", "CCO", *options, "--interval", 5, "--output", "a.xyz") == 0
    assert pd.read_csv("a.csv")["temperature [K]"][40:].mean() == pytest.approx(600, rel=0.25)
    assert np.ptp([atoms.get_distance(2, 8) for atoms in ase.io.read("a.xyz", ":")]) < 1e-6


@pytest.mark.parametrize(
    "input_arguments", [["CCO", "--temperature", 20_000], ["COC", "--no-relax"]]
)
def test_md_stops_on_extrapolation_and_saves_frames(tmp_path, capsys, input_arguments):
    assert run_cli("md", "ethanol", *input_arguments, "--output", "a.xyz", "--interval", 1000) == 1
    assert "far outside the training distribution" in capsys.readouterr().err
    last, saved = ase.io.read("a.xyz"), ase.io.read("a_unfamiliar.xyz")
    np.testing.assert_array_equal(last.positions, saved.positions)
    assert saved.calc is None  # Predictions could be mistaken for labels.
    assert "The run ended early" in (tmp_path / "a.html").read_text()
    rerun_options = ["--no-watch", "--steps", 3, "--overwrite"]
    assert run_cli("md", "ethanol", *input_arguments, "--output", "a.xyz", *rerun_options) == 0
    assert not (tmp_path / "a_unfamiliar.xyz").exists()


def test_md_writes_trajectory_and_report_on_sigint(tmp_path):
    options = ["--steps", 20_000, "--interval", 1, "--output", "a.xyz"]
    # A background job inherits SIG_IGN for SIGINT.
    reset_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        build_command("md", "small.offxml", "CO", *options), preexec_fn=reset_sigint
    ) as process:
        while not (tmp_path / "a.csv").exists() or (tmp_path / "a.csv").stat().st_size < 1000:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 130
    assert len(ase.io.read("a.xyz", ":")) >= len(pd.read_csv("a.csv")) > 5
    assert "interrupted" in (tmp_path / "a.html").read_text()


def test_relax_writes_latest_geometry_on_interrupt(monkeypatch):
    def raise_interrupt(_bar, _fraction, text):
        if text == "step 3":
            raise KeyboardInterrupt

    (initial,) = load_ethanol_frames(1)
    monkeypatch.setattr("zoo.reports.terminal.ProgressBar.update", raise_interrupt)
    assert run_cli("relax", "ethanol", write_xyz("start.xyz", initial), "--output", "a.xyz") == 130
    initial_energy = Calculator("ethanol", compile=False).get_potential_energy(initial)
    assert ase.io.read("a.xyz").get_potential_energy() < initial_energy - 0.05


def test_md_report_embeds_frames_and_escapes_file_names(tmp_path):
    path = write_xyz("<img src=x onerror=alert(1)>.xyz", load_ethanol_frames(1))
    assert run_cli("md", "ethanol", path, "--steps", 2, "--no-relax", "--output", "a.xyz") == 0
    page = (tmp_path / "a.html").read_text()
    assert "&lt;img src=x" in page
    assert "<img src=x" not in page
    dataset = json.loads(re.search(r"load\(elementIds, (.*)\);", page)[1])
    expected_x = ase.io.read("a.xyz").positions[:, 0]
    np.testing.assert_allclose(dataset["structures"][2]["x"], expected_x, atol=1e-3)


def test_relax_preserves_fixed_atoms():
    atoms = load_ethanol_frames(1)[0]
    atoms.set_constraint(FixAtoms([0, 1]))
    assert run_cli("relax", "ethanol", write_xyz("in.xyz", atoms), "--output", "out.xyz") == 0
    relaxed = ase.io.read("out.xyz")
    np.testing.assert_allclose(relaxed.positions[:2], atoms.positions[:2], atol=1e-7)
    relaxed.calc = Calculator("ethanol", compile=False)
    assert np.abs(relaxed.get_forces()).max() < 0.01


def test_cell_relaxation_reproduces_lennard_jones_lattice_constant(tmp_path):
    path = tmp_path / "argon.offxml"
    path.write_text(path.read_text().replace('cutoff="7', 'cutoff="14'))
    input_path = write_xyz("in.xyz", bulk("Ar", a=5.5, cubic=True))
    options = ["--cell", "--fmax", 1e-4, "--output", "out.xyz", "--smiles", "[Ar]"]
    assert run_cli("relax", "argon.offxml", input_path, *options) == 0
    assert ase.io.read("out.xyz").cell[0, 0] == pytest.approx(1.5417 * SIGMA, rel=0.01)


def test_dimer_frequency_matches_analytic_value():
    input_path = write_xyz("in.xyz", ase.Atoms("Ar2", [[0, 0, 0], [2.1, 2.2, 2.3]]))
    options = ["--fmax", 1e-6, "--output", "a.xyz", "--smiles", "[Ar]"]
    assert run_cli("vibrations", "argon.offxml", input_path, *options) == 0
    force_constant = 72 * EPSILON * units.kcal / units.mol / (2 ** (1 / 6) * SIGMA) ** 2
    frequency = (force_constant / (39.948 / 2)) ** 0.5 * units.s / (200 * np.pi * units._c)
    assert pd.read_csv("a.csv").iloc[:, 1].tolist() == pytest.approx([frequency], abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("md ethanal CCO", "The shipped models are"),
        ("md ethanol C1CO", "not a valid SMILES either"),
        ("md ethanol CCO.O", "one molecule"),
        ("md ethanol CCN", "not trained on N"),
        ("md ethanol CC[O-]", "has the charge -1"),
        ("md ethanol CCO --ensemble npt", "requires a 3D periodic cell"),
        ("md ethanol CCO --pressure 2", "requires --ensemble npt"),
        ("md ethanol CCO --time_step nan", "--time_step must be"),
        ("md ts_screener CCO", "not a force field"),
        ("md ethanol CCO --output existing.xyz", "existing.csv: exists already"),
        ("vibrations ethanol CCO --output existing.xyz", "existing.csv: exists already"),
        ("vibrations ethanol COC --no-relax", "would be unreliable"),
        ("relax ethanol ethanol_pbe --frame 0", "has frames 1 to 1,200"),
        ("vibrations ethanol CC", "was trained only on a single C2H6O"),
        ("relax ethanol CCO --frame 2", "--frame requires a structure file"),
        ("relax ethanol ethanol_pbe --charge 1", "has the charge 1"),
        ("relax ethanol CCO --output results/", "is a directory"),
        ("md ethanol CCO --output . --overwrite", "is a directory"),
        ("relax ethanol CCO --smiles CCO", "--smiles requires a SMIRNOFF force field"),
        ("md ethanol CCO --ensemble npt --temperature 0", "--temperature must be"),
        ("relax ethanol CCO --cell", "--cell requires 3D periodicity"),
    ],
)
def test_invalid_input_reports_cause_and_writes_no_files(tmp_path, capsys, arguments, message):
    (tmp_path / "existing.csv").write_text("user data")
    assert run_cli(*arguments.split()) == 1
    assert message in capsys.readouterr().err
    assert {path.name for path in tmp_path.iterdir()} == {"argon.offxml", "existing.csv"}
    assert (tmp_path / "existing.csv").read_text() == "user data"


def test_unconverged_relaxation_writes_output_and_fails(capsys):
    assert run_cli("relax", "ethanol", "CCO", "--steps", 1, "--output", "a.xyz") == 1
    assert "did not converge" in capsys.readouterr().err
    assert len(ase.io.read("a.xyz")) == 9


def test_md_resumes_from_last_frame():
    runs = ("CCO", 20, "full"), ("CCO", 10, "half"), ("half.xyz", 10, "resumed")
    for source, steps, name in runs:
        assert run_cli("md", "ethanol", source, "--steps", steps, "--output", f"{name}.xyz") == 0
    full, resumed = ase.io.read("full.xyz"), ase.io.read("resumed.xyz")
    np.testing.assert_allclose(resumed.positions, full.positions, atol=1e-5)


def test_unstable_md_fails_and_suggests_shorter_time_step(capsys):
    assert run_cli("md", "ethanol", "CCO", "--steps", 100, "--time_step", 5, "--no-watch") == 1
    assert re.search("diverged .* --time_step", capsys.readouterr().err)


def test_single_rigid_water_has_zero_kinetic_energy():
    assert run_cli("md", "small.offxml", "O", "--steps", 2, "--output", "a.xyz") == 0
    assert pd.read_csv("a.csv")["kinetic [eV]"].max() < 1e-9


def test_relax_preserves_fixed_atom_in_constrained_bond():
    atoms = molecule("CH3CH2OH")
    atoms.set_constraint(FixAtoms([0]))
    assert run_cli("relax", "small.offxml", write_xyz("in.xyz", atoms), "--output", "a.xyz") == 0
    np.testing.assert_allclose(ase.io.read("a.xyz").positions[0], atoms.positions[0], atol=1e-7)


def test_deuterium_scales_stretch_frequency_by_reduced_mass():
    for smiles, name in ("CCO", "h"), ("CCO[2H]", "d"):
        assert run_cli("vibrations", "ethanol", smiles, "--output", f"{name}.xyz") == 0
    light, heavy = (pd.read_csv(f"{name}.csv").iloc[:, 1].to_numpy() for name in "hd")
    ratio = ((1 / 2.014 + 1 / 16) / (1 / 1.008 + 1 / 16)) ** 0.5
    assert heavy[-6] == pytest.approx(light[-1] * ratio, rel=0.005)


def test_molecule_file_formats_preserve_charge(tmp_path):
    ion = embed_molecule("CC(=O)[O-]")
    Chem.MolToPDBFile(ion, "a.pdb")
    for name in ("a.mol", "a.sdf"):
        Chem.MolToMolFile(ion, name)
    ase.io.write("a.gjf", ase.io.read("a.mol"), "gaussian-in", charge=-1, mult=1)
    for path in tmp_path.glob("a.*"):
        assert read_starting_structures(str(path))[0].info["charge"] == -1
    Chem.MolToMolFile(Chem.RemoveHs(ion), "no_hydrogens.mol")
    with pytest.raises(ZooError, match="3 implicit hydrogens"):
        read_starting_structures("no_hydrogens.mol")


def test_reader_errors_name_command_flag(capsys):
    (atoms,) = load_ethanol_frames(1)
    atoms.positions /= 10
    assert run_cli("relax", "ethanol", write_xyz("nanometers.xyz", atoms.copy())) == 1
    message = capsys.readouterr().err
    assert "--length_unit" in message
    assert "--data." not in message


@pytest.mark.parametrize("command", ["md", "relax", "vibrations"])
def test_help_includes_config_docstrings(capsys, command):
    with pytest.raises(SystemExit):
        run_cli(command, "--help")
    text = " ".join(capsys.readouterr().out.split())
    assert re.search(r"--fmax FMAX The convergence threshold [^.]* eV/Å. Default: 0\.0", text)
    assert "radical electrons in the SMILES plus 1." in text
