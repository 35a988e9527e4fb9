"""Fit methanol and ethanol with all three targets, from perturbed Lennard-Jones parameters."""

import argparse
import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import yaml

import zoo
from zoo.cli.arguments import find_config
from zoo.data.paths import BUNDLED_DIRECTORY, find_files
from zoo.liquids import sampler
from zoo.liquids.controller import ReweightingController

SCALE_FACTORS = {"sigma": 1.05, "epsilon": 0.8}
TRAIN_TEMPERATURE, TEST_TEMPERATURE = 298.15, 313.15


def write_perturbed_force_field(path: Path) -> Path:
    def scale_parameter(match: re.Match) -> str:
        return f'{match[1]}="{float(match[2]) * SCALE_FACTORS[match[1]]:.6g}'

    text = (BUNDLED_DIRECTORY / "small.offxml").read_text()
    path.write_text(re.sub(r'(sigma|epsilon)="([\d.]+)', scale_parameter, text))
    return path


def write_measurements(path: Path, temperature: float) -> str:
    table = pd.read_csv(find_files(["eos_liquids.csv"])[0])
    rows = table[table.smiles.isin(["CO", "CCO"]) & table.T_K.eq(temperature)].itertuples()
    entries = [
        {
            "smiles": row.smiles,
            "temperature": temperature,
            "properties": {"density": row.density_g_cm3, "hvap": row.hvap_kJ_mol},
        }
        for row in rows
    ]
    path.write_text(json.dumps({"entries": entries}))
    return str(path)


def disable_reweighting() -> None:
    """Use only full runs, each of which gives the gradient at only its sampling parameters."""
    sampler.MIN_ESS_FRACTION, sampler.SHORT_RUN_FRACTION = 1 - 1e-6, 1.0
    sampler.Sampler.switch_to_full_runs = lambda _: None
    ReweightingController.uses_short_runs = False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--afresh", action="store_true", help="Simulate again at every step.")
    parser.add_argument("--max_step", type=float, default=1.0)
    parser.add_argument("--picoseconds", type=float, default=100.0)
    options = parser.parse_args()
    if options.afresh:
        disable_reweighting()
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        targets = yaml.safe_load(Path(find_config("composite")).read_text())["model"]["targets"]
        targets[1] |= {
            "dataset": write_measurements(directory / "train.json", TRAIN_TEMPERATURE),
            "max_step": options.max_step,
            "picoseconds": options.picoseconds,
        }
        if not options.afresh:
            targets[1]["test_path"] = write_measurements(directory / "test.json", TEST_TEMPERATURE)
        run = zoo.TrainingConfig(
            write_perturbed_force_field(directory / "perturbed.offxml"), targets
        ).fit()
    print(pd.read_csv(run.folder / "metrics.csv").filter(regex="step|seconds|simulated|val/loss"))


if __name__ == "__main__":
    main()
