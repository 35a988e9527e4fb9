"""Time each command's process on a small and a large input. Run it twice to fill the caches."""

import argparse
import shlex
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import ase.io

from scripts.validation.scale import write_tiled_npz
from scripts.validation.timing import measure_process
from zoo.data.paths import find_files
from zoo.data.structure import build_from_smiles
from zoo.liquids.measurements import Molecule
from zoo.liquids.packing import pack_molecules
from zoo.liquids.state import State

EVALUATION_OPTIONS = "--ckpt_path ethanol --data.path"
COMMANDS = [
    "models",
    "md ethanol CCO",
    "md qm7x box.xyz --steps 100 --no-watch",
    "md small.offxml CCO",
    "md small.offxml box.xyz --smiles CCO --steps 100",
    "relax ethanol CCO",
    "relax qm7x chain.xyz --no-watch",
    "vibrations ethanol CCO",
    "vibrations qm7x chain.xyz --no-watch --no-relax",
    *(f"fit --data.path {size}.npz --trainer.max_steps 100" for size in ("small", "large")),
    *(
        f"{name} {EVALUATION_OPTIONS} {size}.npz"
        for name in ("validate", "test")
        for size in ("small", "large")
    ),
    *(
        f"predict {EVALUATION_OPTIONS} {size}.npz --output out.xyz --overwrite"
        for size in ("small", "large")
    ),
    *(f"cross-validate --repeats 1 --data.path {name}" for name in ("co2_data.csv", "ts_xtb")),
    *(f"collect --dft {name} --output out.csv --overwrite" for name in ("one", "many")),
]


def build_ethanol_box() -> ase.Atoms:
    return pack_molecules(State((Molecule("CCO"),), (120,), 300.0, 1.0), seed=1)


def write_inputs(directory: Path) -> None:
    """Write the input files to `directory`. The large ones repeat real frames and a real log."""
    write_tiled_npz(directory / "small.npz", 100)
    write_tiled_npz(directory / "large.npz", 50_000)
    for name, atoms in (("box", build_ethanol_box()), ("chain", build_from_smiles("C" * 40))):
        atoms.info = {}
        ase.io.write(directory / f"{name}.xyz", atoms)
    (log,) = find_files(["autotst_ethane_HO2_forward_0.log"])
    for name, count in (("one", 1), ("many", 200)):
        (directory / name).mkdir()
        for index in range(count):
            shutil.copyfile(log, directory / name / f"{index}.log")


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.validation.commands", description=__doc__)
    parser.add_argument("prefix", nargs="?", default="", help="Run only commands with this prefix.")
    prefix = parser.parse_args().prefix
    with TemporaryDirectory() as temporary_directory:
        write_inputs(Path(temporary_directory))
        for command in COMMANDS:
            if not command.startswith(prefix):
                continue
            measurement = measure_process(
                Path(temporary_directory), "-m", "zoo", *shlex.split(command)
            )
            print(f"| `{command}` | {measurement} |", flush=True)


if __name__ == "__main__":
    main()
