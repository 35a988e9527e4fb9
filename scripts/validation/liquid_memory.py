"""Measure the peak memory of a liquid simulation and its gradient at 200 and 2,000 frames."""

from pathlib import Path
from tempfile import TemporaryDirectory

from scripts.validation.argon import ARGON, train_perturbed_network, write_measurement
from scripts.validation.timing import measure_process

METHANOL = {"smiles": "CO", "temperature": 298.15, "properties": {"density": {"value": 0.786}}}
# A shorter frame interval gives more frames at the same run length.
GRADIENT_SCRIPT = """
import sys, zoo
from zoo.liquids import sampler
model, dataset, molecule_count, frame_count = sys.argv[1:]
sampler.MIN_FRAME_COUNT = int(frame_count)
target = zoo.targets.ThermoTarget(dataset, molecules=int(molecule_count), picoseconds=20)
potential = zoo.load(model)
if potential.capabilities.topology:
    potential = type(potential)(potential.spec | {"train": [{"section": "vdW"}]})
target.compute_loss(potential, None).backward()
(sample,) = target.sampler.samples.values()
print(sample.trajectory.state, len(sample.columns[0]), "frames:", end=" ")
"""


def main() -> None:
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        network = train_perturbed_network(directory, max_steps=300)
        for model, entry, molecule_count in (
            (network, ARGON, 108),
            ("small.offxml", METHANOL, 150),
        ):
            dataset = write_measurement(directory / "measured.json", entry)
            for frame_count in (200, 2000):
                arguments = "-c", GRADIENT_SCRIPT, model, dataset, molecule_count, frame_count
                print(measure_process(directory, *arguments, show_output=True), flush=True)


if __name__ == "__main__":
    main()
