import shutil

import numpy as np
import pandas as pd
import pytest

from tests.helpers import run_cli
from zoo.screening.data.collection import Collection
from zoo.screening.data.logs import Outcome, read_log
from zoo.screening.data.reading import read_guesses

EXPECTED_OUTCOMES = {
    "aqme_TS_CH3HCH3_unfinished.log": Outcome.UNFINISHED,
    "aqme_orca_TS_success.out": Outcome.CONVERGED,
    "arc_TS0_conf_0.out": Outcome.CONVERGED,
    "arc_TS0_conf_4.out": Outcome.FAILED,
    "arc_TS_intra_H_migration_CBS-QB3.out": Outcome.CONVERGED,
    "arc_ts1016.log": Outcome.CONVERGED,
    "autotst_ethane_HO2_forward_0.log": Outcome.CONVERGED,
    "g2xtb_external_opt.log": Outcome.NO_SEARCH,
}


@pytest.mark.parametrize("name", EXPECTED_OUTCOMES)
def test_read_log_classifies_outcome(real_data, name):
    log = read_log(real_data(name))
    assert log.outcome == EXPECTED_OUTCOMES[name]
    if log.outcome != Outcome.UNFINISHED:
        assert log.initial_atoms.numbers.tolist() == log.final_atoms.numbers.tolist()
        assert (
            np.abs(
                log.initial_atoms.get_all_distances() - log.final_atoms.get_all_distances()
            ).max()
            > 1e-5
        )


@pytest.mark.parametrize("name", ["arc_TS0_conf_4.out", "aqme_orca_TS_success.out"])
def test_read_log_reports_truncated_log_as_unfinished(real_data, tmp_path, name):
    text = real_data(name).read_text()
    (tmp_path / name).write_text(text[: len(text) // 2])
    assert read_log(tmp_path / name).outcome == Outcome.UNFINISHED


def test_collect_without_cheap_logs_writes_input_geometries_and_labels(real_data, tmp_path, capsys):
    directory = real_data("arc_ts1016.log").parent
    assert run_cli("collect", "--dft", directory, "--output", tmp_path / "a.csv") == 0
    assert "unfinished.log: is unfinished" in capsys.readouterr().out
    rows = pd.read_csv(tmp_path / "a.csv")
    assert list(rows) == ["name", "converged", "std_xyz"]
    assert (len(rows), rows.name[~rows.converged].tolist()) == (6, ["arc_TS0_conf_4"])
    guesses = read_guesses(tmp_path / "a.csv")
    expected = read_log(next(directory.glob(f"{rows.name[0]}.*"))).initial_atoms
    np.testing.assert_allclose(guesses.positions[: len(expected)], expected.positions, atol=1e-6)


def test_collect_reads_guess_from_cheap_log(real_data, tmp_path, capsys):
    arguments = []
    for kind, name in (("cheap", "arc_TS0_conf_0.out"), ("dft", "arc_TS0_conf_4.out")):
        (tmp_path / kind).mkdir()
        shutil.copy(real_data(name), tmp_path / kind / "job.log")
        arguments += [f"--{kind}", tmp_path / kind]
    assert run_cli("collect", *arguments, "--output", tmp_path / "a.csv") == 0
    guesses = read_guesses(tmp_path / "a.csv", standard_descriptors=True, labels=True)
    cheap_log = read_log(tmp_path / "cheap" / "job.log")
    assert guesses.converged.tolist() == [False]
    descriptors = {name: values[0].tolist() for name, values in guesses.descriptors.items()}
    assert descriptors == {name: values for name, values in cheap_log.descriptors.items() if values}
    np.testing.assert_allclose(guesses.positions, cheap_log.final_atoms.positions, atol=1e-6)

    same_directory_arguments = ["--cheap", tmp_path / "dft", "--dft", tmp_path / "dft"]
    assert run_cli("collect", *same_directory_arguments, "--output", tmp_path / "b.csv") == 1
    assert "would leak its label" in capsys.readouterr().err


def test_read_log_uses_energies_of_last_orca_hessian(real_data):
    descriptors = read_log(real_data("aqme_orca_TS_success.out")).descriptors
    assert descriptors["e0_zpe"] == pytest.approx([-1778.29898931 + 0.37856756], abs=1e-6)
    assert descriptors["gibbs"] == pytest.approx([-1777.97456197], abs=1e-6)


def test_collection_finds_rows_with_missing_descriptor_values():
    table = pd.DataFrame({"name": ["a", "b", "c"], "steps": ["[1, 2]", "[1]", None]})
    assert Collection(table, []).find_incomplete_rows() == ["b", "c"]


def test_collect_fails_if_all_logs_are_excluded(tmp_path, capsys):
    (tmp_path / "job.log").touch()
    assert run_cli("collect", "--dft", tmp_path, "--output", tmp_path / "a.csv") == 1
    assert "job.log: is empty." in capsys.readouterr().out
    assert not (tmp_path / "a.csv").exists()
