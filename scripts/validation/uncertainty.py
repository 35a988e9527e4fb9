"""Measure the uncertainty's overhead, and its AUROC for the largest force errors at 600 K."""

from functools import partial

import numpy as np
from ase import Atoms
from sklearn.metrics import roc_auc_score

import zoo
from scripts.validation.commands import build_ethanol_box
from scripts.validation.timing import measure_seconds
from zoo.data.reading import read_frames
from zoo.data.structure import build_from_smiles


def measure_overhead(model: str, atoms: Atoms, round_count: int) -> None:
    calculators = [zoo.Calculator(model, compile="wait") for _ in range(2)]
    calculators[1].potential.uncertainty = None
    calls = [partial(calculator.calculate, atoms) for calculator in calculators]
    enabled_ms, disabled_ms = 1e3 * np.median(
        [list(map(measure_seconds, calls)) for _ in range(round_count)], axis=0
    )
    print(
        f"{model}, {len(atoms)} atoms: {enabled_ms:.2f} ms with uncertainty, "
        f"{disabled_ms:.2f} ms without"
    )


def measure_error_detection() -> None:
    frames, calculator, squared_norms = (
        read_frames("test_MD_600K.xyz"),
        zoo.Calculator("acetylacetone"),
        [],
    )
    for index in range(len(frames)):
        errors = calculator.get_forces(frames.get_atoms(index)) - frames.get_forces([index])
        squared_norms.append(
            [np.square(values).sum() for values in (calculator.results["uncertainty"], errors)]
        )
    uncertainties, errors = np.transpose(squared_norms)
    print(f"AUROC: {roc_auc_score(errors > np.quantile(errors, 0.9), uncertainties):.3f}")


def main() -> None:
    for model in ("ethanol", "qm7x"):
        measure_overhead(model, build_from_smiles("CCO"), 1000)
    measure_overhead("qm7x", build_ethanol_box(), 15)
    measure_error_detection()


if __name__ == "__main__":
    main()
