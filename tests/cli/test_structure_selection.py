"""Structure selection, electronic states and summaries of `relax`, `md` and `vibrations`."""

import re

import ase.io
import pandas as pd
import pytest
from rdkit import Chem

from tests.helpers import load_ethanol_frames, run_cli, write_xyz
from zoo.data.molecules import embed_molecule
from zoo.data.structure import build_from_smiles, read_starting_structures
from zoo.utils.outputs import lock_output


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CXX", "no-compiler")


def test_relax_processes_all_sdf_records_and_md_requires_frame(capsys):
    with Chem.SDWriter("in.sdf") as writer:
        for name, smiles in {"first": "CCO", "amine": "CN", "last": "OCC"}.items():
            molecule = Chem.Mol(embed_molecule(smiles))
            molecule.SetProp("_Name", name)
            molecule.SetProp("note", f"{name}\nsecond line")
            writer.write(molecule)
    assert run_cli("relax", "ethanol", "in.sdf", "--fmax", 0.1, "--output", "out.xyz") == 1
    assert "1 of 3 structures" in capsys.readouterr().err
    first, amine, last = results = ase.io.read("out.xyz", ":")
    assert [atoms.info["name"] for atoms in results] == ["first", "amine", "last"]
    assert last.info["note"] == "last second line"
    assert max(abs(atoms.get_forces()).max() for atoms in (first, last)) < 0.1
    assert amine.calc is None
    assert "not trained on N" in amine.info["relax_status"]
    assert run_cli("md", "ethanol", "in.sdf") == 1
    assert "has 3 separate structures" in capsys.readouterr().err


def test_default_frame_is_last_only_for_trajectories():
    frames = load_ethanol_frames(3)
    frames[2].info["REF_energy"] = 1.0
    (last,) = read_starting_structures(str(write_xyz("a.xyz", frames)))
    assert last.positions == pytest.approx(frames[2].positions)
    assert "REF_energy" not in last.info  # The label is invalid for any other geometry.
    assert last.info["input_REF_energy"] == 1.0
    assert len(read_starting_structures("a.xyz", "all")) == 3
    assert len(read_starting_structures(write_xyz("b.xyz", [frames[0], frames[1][:-1]]))) == 2
    frames[0].info["name"], frames[2].info["name"] = "anti", "gauche"
    assert len(read_starting_structures(write_xyz("c.xyz", frames))) == 3


@pytest.mark.parametrize("overwrite", [[], ["--overwrite"]])
def test_md_rejects_locked_output(tmp_path, capsys, overwrite):
    with lock_output("a.xyz"):
        assert run_cli("md", "ethanol", "CCO", "--steps", 1, "--output", "a.xyz", *overwrite) == 1
    assert "another zoo command is writing it" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_md_reports_max_uncertainty_over_all_steps(monkeypatch, capsys):
    monkeypatch.setattr("zoo.cli.md.write_md_report", lambda *_: None)  # Plotting is slow.
    options = ["md", "ethanol", "CCO", "--steps", 25, "--temperature", 1500, "--no-watch"]
    assert run_cli(*options, "--output", "sparse.xyz", "--interval", 100) == 0
    (reported,) = re.findall(r"Uncertainty up to (\S+)", capsys.readouterr().out)
    assert run_cli(*options, "--output", "dense.xyz") == 0
    values = pd.read_csv("dense.csv")["uncertainty [eV/Å]"]
    assert reported == f"{values.max():.2g}" != f"{values[0]:.2g}"


def test_smiles_radicals_set_multiplicity():
    multiplicities = [
        build_from_smiles(s).info.get("multiplicity") for s in ("CO", "C[O]", "[CH2]")
    ]
    assert multiplicities == [None, 2, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("relax ethanol CCO --multiplicity 3", "multiplicity 3"),
        ("md ethanol triplet.xyz", "multiplicity 3"),
        ("vibrations ethanol CCO --multiplicity 2", "impossible for C2H6O with 26 electrons"),
    ],
)
def test_commands_reject_untrained_or_impossible_multiplicity(capsys, arguments, message):
    (atoms,) = load_ethanol_frames(1)
    atoms.info["multiplicity"] = 3
    write_xyz("triplet.xyz", atoms)
    assert run_cli(*arguments.split()) == 1
    assert message in capsys.readouterr().err
