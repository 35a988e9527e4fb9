import json

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule

from tests.screening.helpers import read_bundled_rows, write_csv
from zoo import ZooError
from zoo.data.table import write_table
from zoo.screening.data.reading import read_guesses
from zoo.screening.data.splits import downsample_majority, split_stratified_groups


def read_labeled_guesses(path):
    return read_guesses(path, standard_descriptors=True, labels=True)


def test_padded_batch_preserves_all_atoms(tmp_path):
    rows = read_bundled_rows(40)
    guesses = read_labeled_guesses(write_csv(tmp_path / "a.csv", rows))
    (batch,) = guesses.iterate_batches(guesses.all_rows)
    for index, text in enumerate(rows.std_xyz):
        atoms, mask = np.array(json.loads(text)), batch.mask[index]
        assert batch.numbers[index, mask].tolist() == atoms[:, 1].tolist()
        assert batch.positions[index, mask].tolist() == atoms[:, 3:].tolist()
    assert batch.descriptors["steps"].tolist() == list(map(json.loads, rows.steps))
    assert guesses.converged.tolist() == (rows.converged == "True").tolist()


def serialize_with_numpy_repr(rows):
    for name, format_array in (("std_xyz", str), ("gibbs", repr)):
        with np.printoptions(precision=10, threshold=10**6):
            rows[name] = [format_array(np.array(json.loads(cell))) for cell in rows[name]]
    rows["e0_zpe"] = [str(list(np.array(json.loads(cell)))) for cell in rows.e0_zpe]
    return rows.to_csv(index=False)


SERIALIZERS = {
    "numpy": serialize_with_numpy_repr,
    "semicolons": lambda rows: rows.to_csv(index=False, sep=";"),
    "tabs": lambda rows: rows.to_csv(index=False, sep="\t"),
    "BOM and CRLF": lambda rows: "\ufeff" + rows.to_csv(index=False, lineterminator="\r\n"),
    "uppercase": lambda rows: rows.to_csv(index=False).upper(),
    "numeric labels": lambda rows: rows.to_csv().replace("True", "1").replace("False", "0"),
    "title line": lambda rows: "Our std_xyz table,,\n\n" + rows.to_csv(index=False),
    "empty rows": lambda rows: rows.to_csv(index=False).replace("\n", "\n,,,\n\n"),
}


@pytest.mark.parametrize("dialect", SERIALIZERS)
def test_read_guesses_accepts_csv_dialects(tmp_path, dialect):
    (tmp_path / "b.csv").write_bytes(SERIALIZERS[dialect](read_bundled_rows(12)).encode())
    expected = read_labeled_guesses(write_csv(tmp_path / "a.csv", read_bundled_rows(12)))
    assert read_labeled_guesses(tmp_path / "b.csv").fingerprint == expected.fingerprint


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("converged", "maybe", "expected True, False, 1 or 0"),
        ("converged", "", "expected True, False, 1 or 0"),
        ("gibbs", "[1.0, 2.0]", "expected 3 values as in earlier rows, got 2"),
        ("gibbs", "[1.0, nan, 2.0]", "finite numbers"),
        ("steps", "__import__('os').system('exit')", "expected a number, got"),
        ("std_xyz", "[[1, 6, 0, 0.0, 0.0, 0.0], [2, 1", "is truncated"),
        ("std_xyz", "[[1, 6, 0, 0.0, 0.0], [2, 1, 0, 1.0, 0.0, 0.0]]", "6 values per atom"),
        ("std_xyz", str([[1, 300, 0, 0, 0, 0]] * 3), "atomic numbers from 1 to 118, got 300"),
        ("std_xyz", str([[1, 1, 0, 0, 0, 0]] * 1001), "3 to 1,000"),
    ],
    ids=lambda value: value[:12],
)
def test_invalid_cell_error_reports_line_and_column(tmp_path, column, cell, message):
    rows = read_bundled_rows(5)
    rows.loc[2, column] = cell
    with pytest.raises(ZooError, match=f"a.csv, line 4, column {column}: .*{message}") as info:
        read_labeled_guesses(write_csv(tmp_path / "a.csv", rows))
    assert (info.value.path, info.value.location) == (
        tmp_path / "a.csv",
        f"line 4, column {column}",
    )


@pytest.mark.parametrize("line", [1, 3])
@pytest.mark.parametrize("extra_cells", [",7", ",,7", ",7,8,9"])
def test_read_guesses_rejects_extra_cells(tmp_path, line, extra_cells):
    lines = read_bundled_rows(4).to_csv(index=False).splitlines()
    lines[line] += extra_cells
    (tmp_path / "a.csv").write_text("\n".join(lines))
    with pytest.raises(ZooError, match=f"line {line + 1}: has more cells"):
        read_labeled_guesses(tmp_path / "a.csv")


def test_read_guesses_sorts_directory_in_natural_order(tmp_path):
    for name, formula in (("g10.xyz", "CH4"), ("g2.xyz", "H2O")):
        ase.io.write(tmp_path / name, molecule(formula), format="xyz")
    (tmp_path / "notes.txt").write_text("No structure.")
    guesses = read_guesses(tmp_path)
    assert guesses.atom_counts.tolist() == [3, 5]
    np.testing.assert_allclose(guesses.positions[3:], molecule("CH4").positions, atol=1e-6)


def test_read_guesses_parses_published_datasets(real_data):
    pilot = read_labeled_guesses(real_data("co2_data.csv"))
    assert (len(pilot), pilot.converged.sum(), pilot.compute_groups("formula").max() + 1) == (
        313,
        247,
        73,
    )
    assert (pilot.atom_counts.min(), pilot.atom_counts.max()) == (19, 53)
    path = real_data("model_ts.sdf")
    guesses, expected = read_guesses(path), ase.io.read(path, 0)
    assert len(guesses) == 842
    assert Atoms(guesses.numbers[: len(expected)], guesses.positions[: len(expected)]) == expected


def test_write_table_escapes_spreadsheet_formulas(tmp_path):
    write_table(read_bundled_rows(3)[[]].assign(name=["=1+1", "-2.5", "@cmd"]), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().split() == ["name", "'=1+1", "-2.5", "'@cmd"]


@pytest.mark.parametrize("seed", range(5))
def test_splits_preserve_groups_and_class_ratio(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(150, size=900)
    labels = rng.random(900) < 0.6 + 0.4 * (groups % 2)
    split_indices = split_stratified_groups(labels, groups, [0.6, 0.2, 0.2], seed)
    assert len(set(zip(groups, split_indices, strict=True))) == len(set(groups))
    for index, fraction in enumerate([0.6, 0.2, 0.2]):
        assert (split_indices == index).mean() == pytest.approx(fraction, abs=0.02)
        assert labels[split_indices == index].mean() == pytest.approx(labels.mean(), abs=0.03)
    sampled_rows = downsample_majority(np.arange(900), labels, seed)
    assert labels[sampled_rows].sum() == (~labels[sampled_rows]).sum() == (~labels).sum()
    assert sampled_rows[labels[sampled_rows]].mean() == pytest.approx(
        450, abs=80
    )  # The sample is not a prefix.
