"""End-to-end tests of training and inference with both classifiers."""

import json
from pathlib import Path

import ase.io
import numpy as np
import pandas as pd
import pytest
import torch
from ase import Atoms
from lightning.pytorch import Trainer
from scipy.spatial.transform import Rotation
from sklearn.metrics import roc_auc_score

import zoo
from tests.helpers import run_cli, run_fit
from tests.screening.helpers import read_bundled_rows, write_csv
from zoo.errors import ConfigError
from zoo.screening.data.reading import read_guesses
from zoo.screening.datamodule import ScreeningData
from zoo.screening.models.reaction_classes import DEFAULT_CLASSES
from zoo.screening.module import Screening

STEP_LIMIT = "--trainer.max_steps=300"
pytestmark = pytest.mark.xdist_group("screening")


@pytest.fixture(scope="module")
def screener_checkpoint(tmp_path_factory):
    return (
        run_fit(tmp_path_factory.mktemp("screener"), "--config=ts_screener", STEP_LIMIT)
        / "best.ckpt"
    )


@pytest.fixture(scope="module")
def lstm_checkpoint(tmp_path_factory):
    root = tmp_path_factory.mktemp("lstm")
    return run_fit(root, "--config=ts_lstm", "--trainer.max_epochs=2") / "best.ckpt"


def run_predict(checkpoint, path, output):
    assert (
        run_cli("predict", "--ckpt_path", checkpoint, "--data.path", path, "--output", output) == 0
    )
    return pd.read_csv(output)


def parse_auroc(output):
    (line,) = (line for line in output.splitlines() if line.strip().startswith("AUROC  "))
    return float(line.split()[1])


def test_bundled_table_has_expected_size_and_class_ratio():
    rows = read_bundled_rows()
    assert len(rows) >= 3000
    assert rows.substrate.nunique() >= 300
    assert 0.15 < (rows.converged == "False").mean() < 0.4


def test_screener_ranks_held_out_substrates(screener_checkpoint, tmp_path, capsys):
    data, rows = ScreeningData(), read_bundled_rows()
    assert not set(rows.substrate[data.splits.test]) & set(rows.substrate[data.splits.train])
    result = run_predict(screener_checkpoint, "ts_xtb", tmp_path / "out.csv")
    assert result.rxn_id.tolist() == list(range(len(rows)))
    is_accepted = result.probability >= zoo.load(screener_checkpoint).threshold
    assert (is_accepted == (result.verdict == "run"))[~result.unfamiliar].all()
    expected = roc_auc_score(
        result.converged[data.splits.test], result.probability[data.splits.test]
    )
    assert run_cli("test", "--ckpt_path", screener_checkpoint) == 0
    assert parse_auroc(capsys.readouterr().out) == pytest.approx(expected, abs=1e-3)
    assert expected > 0.8
    assert (
        "ROC, precision and calibration" in screener_checkpoint.with_name("report.html").read_text()
    )


def randomize_poses(rows):
    """Apply a random permutation, rotation and translation to each geometry in `rows`."""
    rng, cells = np.random.default_rng(0), []
    for cell in rows.std_xyz:
        atoms = rng.permutation(np.array(json.loads(cell)))
        atoms[:, 3:] = Rotation.random(rng=rng).apply(atoms[:, 3:]) + rng.normal(0, 5, 3)
        cells.append(str(atoms.tolist()))
    return rows.assign(std_xyz=cells)


def test_pose_invariance_holds_for_center_network_only(
    screener_checkpoint, lstm_checkpoint, tmp_path
):
    paths = (
        write_csv(tmp_path / "a.csv", read_bundled_rows(200)),
        write_csv(tmp_path / "b.csv", randomize_poses(read_bundled_rows(200))),
    )
    for checkpoint, is_invariant in ((screener_checkpoint, True), (lstm_checkpoint, False)):
        original, transformed = (zoo.load(checkpoint).screen(path).probability for path in paths)
        assert ((original - transformed).abs().max() < 1e-5) == is_invariant


def test_probability_is_independent_of_batch_composition(screener_checkpoint, tmp_path):
    model = zoo.load(screener_checkpoint)
    single_row = model.screen(write_csv(tmp_path / "a.csv", read_bundled_rows(1))).probability[0]
    assert single_row == pytest.approx(model.screen("ts_xtb").probability[0], abs=2e-6)


def test_lstm_matches_reference_implementation(lstm_checkpoint, tmp_path):
    model, row = zoo.load(lstm_checkpoint), read_bundled_rows(1)
    matrix, atoms = np.zeros((60, 6)), json.loads(row.std_xyz[0])
    matrix[:3, :3] = [json.loads(row[name][0]) for name in ("gibbs", "steps", "e0_zpe")]
    matrix[3 : 3 + len(atoms)] = atoms
    weights = {name: value.double() for name, value in model.classifier.state_dict().items()}
    hidden = cell_state = torch.zeros(6).double()
    for column in torch.from_numpy(matrix.T):
        gates = weights["lstm.weight_ih_l0"] @ column + weights["lstm.weight_hh_l0"] @ hidden
        input_gate, forget_gate, cell_gate, output_gate = (
            gates + weights["lstm.bias_ih_l0"]
        ).chunk(4)
        cell_state = forget_gate.sigmoid() * cell_state + input_gate.sigmoid() * cell_gate.tanh()
        hidden = output_gate.sigmoid() * cell_state.tanh()
    expected = (weights["output.weight"] @ hidden + weights["output.bias"]).sigmoid().item()
    guesses = read_guesses(write_csv(tmp_path / "a.csv", row), standard_descriptors=True)
    assert model.predict_probabilities(guesses, guesses.all_rows) == pytest.approx(
        [expected], abs=1e-5
    )


@pytest.mark.parametrize("config", ["ts_screener", "ts_lstm"])
def test_shuffled_labels_yield_chance_auroc(tmp_path, capsys, config):
    rows = read_bundled_rows()
    rows["converged"] = np.random.default_rng(0).permutation(rows.converged)
    path = write_csv(tmp_path / "a.csv", rows)
    run_fit(tmp_path, "--config", config, "--data.path", path, STEP_LIMIT, "--data.test_size=0.4")
    assert parse_auroc(capsys.readouterr().out) == pytest.approx(0.5, abs=0.06)


def test_predict_rejects_invalid_descriptors(screener_checkpoint, tmp_path, capsys):
    dft_rows = read_bundled_rows(5).assign(gibbs="[-310.2, -310.2, -310.1]")
    for rows, message in (
        (read_bundled_rows(5).drop(columns="steps"), "missing required descriptor steps"),
        (dft_rows, "line 2, column gibbs: -310.2 is far outside the training range"),
    ):
        files = ["--data.path", write_csv(tmp_path / "a.csv", rows), "--output", tmp_path / "o.csv"]
        assert run_cli("predict", "--ckpt_path", screener_checkpoint, *files) == 1
        assert message in capsys.readouterr().err
        assert not (tmp_path / "o.csv").exists()


def test_geometry_only_model_scores_xyz_files(tmp_path):
    path = write_csv(tmp_path / "a.csv", read_bundled_rows(300))
    options = [
        "--data.standard_descriptors=false",
        "--data.balance=weights",
        "--trainer.max_steps=20",
    ]
    checkpoint = (
        run_fit(tmp_path, "--config=ts_screener", "--data.path", path, *options) / "best.ckpt"
    )
    geometries = [np.array(json.loads(cell)) for cell in read_bundled_rows(3).std_xyz]
    ase.io.write(tmp_path / "a.xyz", [Atoms(x[:, 1], x[:, 3:]) for x in geometries])
    result = run_predict(checkpoint, tmp_path / "a.xyz", tmp_path / "out.csv")
    assert result.structure.tolist() == [1, 2, 3]
    assert result.probability.tolist() == pytest.approx(
        zoo.load(checkpoint).screen(path).probability[:3], abs=2e-6
    )


def test_cross_validation_tests_each_row_once_per_repeat(tmp_path, capsys):
    path = write_csv(tmp_path / "a.csv", read_bundled_rows(400))
    data = ScreeningData(str(path))
    folds = [fold.splits for fold in data.iterate_folds(3, 1)]
    assert sorted(np.concatenate([splits.test for splits in folds])) == list(range(400))
    for splits in folds:
        assert not set(data.groups[splits.test]) & set(data.groups[splits.train_val])
    options = ["--folds=3", "--repeats=1", "--trainer.max_steps=100", "--data.path", path]
    assert run_cli("cross-validate", *options, "--trainer.default_root_dir", tmp_path) == 0
    assert parse_auroc(capsys.readouterr().out) > 0.65


def test_resumed_lstm_run_matches_uninterrupted_run(lstm_checkpoint, tmp_path):
    resumed = run_fit(
        tmp_path, "--ckpt_path", lstm_checkpoint.with_name("last.ckpt"), "--trainer.max_epochs=3"
    )
    uninterrupted = run_fit(tmp_path, "--config=ts_lstm", "--trainer.max_epochs=3")
    weights = (
        zoo.load(path / "last.ckpt").classifier.state_dict() for path in (resumed, uninterrupted)
    )
    torch.testing.assert_close(*weights)


def test_evaluation_excludes_training_rows(screener_checkpoint, tmp_path, capsys):
    extended_path = write_csv(
        tmp_path / "extended.csv",
        pd.concat([read_bundled_rows(), randomize_poses(read_bundled_rows(1))]),
    )
    assert run_cli("test", "--ckpt_path", screener_checkpoint, "--data.path", extended_path) == 0
    assert f"{len(ScreeningData().splits.test) + 1} to test" in capsys.readouterr().out
    arguments = ["--data.path", extended_path, "--data.test_path", extended_path]
    assert run_cli("fit", "--config=ts_screener", *arguments) == 1
    assert "has no held-out rows" in capsys.readouterr().err


def test_fit_rejects_single_energy_outlier(tmp_path, capsys):
    rows = read_bundled_rows(600)
    rows.loc[7, "gibbs"] = "[-310.2, -310.2, -310.1]"
    assert (
        run_cli("fit", "--config=ts_screener", "--data.path", write_csv(tmp_path / "a", rows)) == 1
    )
    assert "line 9, column gibbs: -310.2 is far outside" in capsys.readouterr().err


def test_screen_flags_outliers_and_rejects_invalid_geometries(screener_checkpoint, tmp_path):
    model, atoms = (
        zoo.load(screener_checkpoint),
        np.array(json.loads(read_bundled_rows(1).std_xyz[0])),
    )

    def screen_geometry(geometry):
        return model.screen(
            write_csv(
                tmp_path / "a.csv", read_bundled_rows(1).assign(std_xyz=str(geometry.tolist()))
            )
        )

    assert model.screen("ts_xtb").unfamiliar.mean() == pytest.approx(0.02, abs=0.005)
    dissociated = atoms.copy()
    dissociated[-3:, 3] -= 5  # Displace the radical.
    assert screen_geometry(dissociated).unfamiliar[0]
    with pytest.raises(zoo.ZooError, match="line 2, column std_xyz: two atoms coincide"):
        screen_geometry(np.vstack([atoms, atoms[-1]]))
    with pytest.raises(zoo.ZooError, match="may be in bohr"):
        screen_geometry(atoms * [1, 1, 1, 1.89, 1.89, 1.89])


@pytest.mark.usefixtures("skip_reports")
def test_resumed_run_with_dropout_is_exact(tmp_path):
    options = [
        "--config=ts_screener",
        "--data.path",
        write_csv(tmp_path / "a.csv", read_bundled_rows(200)),
    ]
    options += ["--model.schedule=constant"]
    uninterrupted, interrupted = (
        run_fit(tmp_path, *options, "--trainer.max_steps", steps) for steps in (8, 4)
    )
    resumed = run_fit(tmp_path, "--ckpt_path", interrupted / "last.ckpt", "--trainer.max_steps=8")
    weights = (
        zoo.load(path / "last.ckpt").classifier.state_dict() for path in (resumed, uninterrupted)
    )
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_unknown_element_clears_verdict_of_affected_row_only(screener_checkpoint, tmp_path):
    model, rows = zoo.load(screener_checkpoint), read_bundled_rows(3)
    expected = model.screen(write_csv(tmp_path / "a.csv", rows))
    rows.loc[1, "std_xyz"] = rows.std_xyz[1].replace("[1, 6,", "[1, 9,")
    result = model.screen(write_csv(tmp_path / "b.csv", rows))
    assert result.verdict.tolist() == [expected.verdict[0], "", expected.verdict[2]]
    assert set(expected.verdict) <= {"run", "skip"}
    assert np.isnan(result.probability[1])
    assert result.unfamiliar_reason[1] == "the model was not trained on F"


def test_domain_uses_training_reaction_classes(screener_checkpoint, tmp_path):
    model, path = zoo.load(screener_checkpoint), write_csv(tmp_path / "a.csv", read_bundled_rows(1))
    assert model.layout.reaction_classes == list(DEFAULT_CLASSES)
    model.layout = model.layout._replace(reaction_classes=["intramolecular C-H-C (1 fragment)"])
    assert model.screen(path).verdict.tolist() == [""]


def test_screen_omits_verdict_for_untrained_reaction_classes(real_data):
    model = zoo.load("ts_screener")
    saddles = model.screen(real_data("test_ts.sdf"))
    assert saddles.verdict.tolist() == [""] * 842
    assert saddles.unfamiliar.all()
    assert set(model.screen(real_data("co2_data.csv")).verdict) <= {"run", "skip"}


@pytest.mark.parametrize(
    ("component", "options", "field"),
    [
        (Screening, {"learning_rate": -1}, "model.learning_rate"),
        (Screening, {"schedule": "cosine"}, "model.schedule"),
        (Screening, {"classifier": {"members": 65}}, "model.classifier.members"),
        (Screening, {"classifier": {"type": "lstm", "rows": 0}}, "model.classifier.rows"),
        (ScreeningData, {"balance": "upsample"}, "data.balance"),
        (ScreeningData, {"val_size": 0.5, "test_size": 0.5}, "data.test_size"),
    ],
)
def test_invalid_option_raises_config_error(component, options, field):
    with pytest.raises(ConfigError) as info:
        component(**options)
    assert info.value.field == field


@pytest.mark.filterwarnings("ignore")
def test_default_trainer_migrates_format_1_screener():
    path, model = Path(__file__).parents[1] / "stored/1/centre.ckpt", Screening()
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    trainer.validate(model, ScreeningData(), ckpt_path=path, verbose=False)
    expected = zoo.load(path).classifier.state_dict()
    torch.testing.assert_close(model.screener.classifier.state_dict(), expected)
