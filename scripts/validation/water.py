"""Simulate rigid TIP3P at 298.15 K and 1 atm, to compare all six properties with the literature."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import zoo
from zoo.liquids.properties import PROPERTIES

PICOSECONDS = 2000
# Experimental values, which only select the properties to simulate.
MEASURED_PROPERTIES = {
    "density": 0.997,
    "hvap": 44,
    "dielectric": 78,
    "cp": 75,
    "alpha": 3e-4,
    "kappa": 5e-5,
}


def main() -> None:
    with TemporaryDirectory() as directory:
        entry = {
            "smiles": "O",
            "temperature": 298.15,
            "pressure": 1,
            "properties": MEASURED_PROPERTIES,
        }
        (path := Path(directory) / "water.json").write_text(json.dumps({"entries": [entry]}))
        target = zoo.targets.ThermoTarget(path, picoseconds=PICOSECONDS)
        for measurement, _, value, error, note in target.estimate_properties(
            zoo.load("tip3p.offxml")
        ):
            unit = PROPERTIES[measurement.name].unit
            print(f"{measurement.name}: {value:.5g} ± {error:.2g} {unit} {note}")


if __name__ == "__main__":
    main()
