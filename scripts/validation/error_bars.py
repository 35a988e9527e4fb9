"""Compare the standard errors of short argon runs with their scatter over seeds."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import zoo
from scripts.validation.argon import ARGON, write_measurement

SEED_COUNT = 40
FORCE_FIELD = """<SMIRNOFF version="0.3"><vdW version="0.4" cutoff="7 * angstrom">
<Atom id="Ar" smirks="[#18:1]" sigma="3.4 * angstrom" epsilon="0.238 * kilocalorie_per_mole"/>
</vdW></SMIRNOFF>"""
MEASURED_PROPERTIES = {"density": 1.395, "hvap": 6.44, "cp": 45, "alpha": 4e-3, "kappa": 2e-4}


def main() -> None:
    with TemporaryDirectory() as directory:
        (offxml := Path(directory) / "argon.offxml").write_text(FORCE_FIELD)
        path = write_measurement(
            Path(directory) / "a.json", ARGON | {"properties": MEASURED_PROPERTIES}
        )
        potential, options = zoo.load(offxml), {"molecules": 125, "picoseconds": 40}
        targets = (
            zoo.targets.ThermoTarget(path, seed=seed, **options) for seed in range(SEED_COUNT)
        )
        runs = [target.estimate_properties(potential) for target in targets]
    for results in zip(*runs, strict=True):
        values, errors = np.transpose([(result.value, result.error) for result in results])
        ratio = values.std(ddof=1) / np.sqrt(np.mean(errors**2))
        unconverged_count = sum("unconverged" in result.note for result in results)
        name = results[0].measurement.name
        print(f"{name}: scatter / error {ratio:.2f}, {unconverged_count} unconverged")


if __name__ == "__main__":
    main()
