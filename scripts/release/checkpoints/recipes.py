"""The training options and the model-card text of each shipped model."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from zoo.data.paths import find_files

QM7X_FILE_NAME = "qm7x_without_chlorine.npz"
# The preset's `channels` would give a checkpoint over 2 MB, and its `learning_rate` is tuned for
# longer runs.
ACCURATE_OPTIONS = (
    "--config force_field_accurate --model.potential.channels 64 --model.learning_rate 0.003 "
    "--model.compile wait"
)
DEFAULT_OPTIONS = "--config force_field --model.learning_rate 0.005"
FAST_OPTIONS = f"{DEFAULT_OPTIONS} --model.weight_decay 0 --model.compile wait"  # For fast MD.
RMD17 = "rMD17, split 01 (Christensen and von Lilienfeld 2020, CC0), from dynamics at 500 K"


class Recipe(NamedTuple):
    summary: str
    options: str  # The options of `zoo fit`.
    tests: dict[str, dict]  # The data options of `zoo test`, by section title.
    data: str
    theory: str
    limitations: str  # Completes the sentence "Do not use it for".


def _describe_single_molecule_limit(name: str) -> str:
    return (
        f"any molecule but one neutral {name} in the gas phase, so neither for dimers nor for "
        "liquids. It has seen no broken bond"
    )


def _create_rmd17_recipe(
    name: str, smiles: str, base_options: str, batch_size: int, steps: int
) -> Recipe:
    return Recipe(
        f"A force field for {name}: `zoo md {name} '{smiles}'`",
        f"{base_options} --data.path rmd17_{name}_train_01 --data.test_path rmd17_{name}_test_01 "
        f"--data.batch_size {batch_size} --trainer.max_steps {steps}",
        {"The 1,000 test frames": {"test_path": f"rmd17_{name}_test_01"}},
        f"950 frames of {RMD17}",
        "PBE/def2-SVP",
        f"{_describe_single_molecule_limit(name)}, and nothing much hotter than 500 K",
    )


RECIPES = {
    "ethanol": _create_rmd17_recipe("ethanol", "CCO", FAST_OPTIONS, 16, 14_000),
    "aspirin": _create_rmd17_recipe(
        "aspirin", "CC(=O)Oc1ccccc1C(=O)O", ACCURATE_OPTIONS, 6, 10_000
    ),
    "acetylacetone": Recipe(
        "A force field for acetylacetone's enol: `zoo md acetylacetone 'CC(=O)/C=C(\\O)C'`",
        f"{ACCURATE_OPTIONS} --data.path train_300K.xyz --data.test_path test_MD_300K.xyz "
        "--data.batch_size 6 --trainer.max_steps 8000",
        {
            f"Dynamics at {kelvin} K": {"test_path": f"test_MD_{kelvin}K.xyz"}
            for kelvin in (300, 600)
        },
        "475 frames of dynamics at 300 K (Batatia et al. 2022, MIT)",
        "PBE+D3/def2-SVP",
        f"{_describe_single_molecule_limit('acetylacetone')}, and nothing much hotter than 300 K",
    ),
    "qm7x": Recipe(
        "A demonstration on many small organic molecules: `zoo relax qm7x 'CC(=O)NC'`",
        f"{DEFAULT_OPTIONS} --data.path {QM7X_FILE_NAME} --data.energy_unit eV "
        "--data.split_by formula --model.compile wait --trainer.max_steps 12000",
        {"Unseen formulas": {"path": QM7X_FILE_NAME}},
        "the QM7-X sample of the mlff repository (Hoja et al. 2021, MIT), without its few frames "
        "with chlorine",
        "PBE0+MBD",
        "work that needs chemical accuracy, since it has seen under 200 molecules. All were "
        "neutral, closed-shell and alone, with up to seven heavy atoms. Sulfur is rare in "
        "them, and is in no test frame",
    ),
    "ts_screener": Recipe(
        "A screener of hydrogen-abstraction guesses that needs only their geometry",
        "--config ts_screener --data.standard_descriptors false",
        {"Unseen substrates": {}},
        "the generated table `ts_xtb`: HO₂ and CH₃OO on molecules of up to five heavy atoms",
        "GFN2-xTB saddle searches with Sella",
        "deciding on DFT jobs without a check on your own. Its labels are xTB's, and its guesses "
        "were all made in one way. On a table of DFT searches it is no better than chance. "
        "It knows no other reaction",
    ),
}


def write_qm7x(directory: Path) -> Path:
    """Write the QM7-X sample to `directory`, without the frames that contain chlorine."""
    with np.load(find_files(["qm7x_250_small.npz"])[0]) as sample:
        mask = ~(sample["z"] == 17).any(axis=1)
        np.savez(directory / QM7X_FILE_NAME, **{key: sample[key][mask] for key in "zREF"})
    return directory / QM7X_FILE_NAME
