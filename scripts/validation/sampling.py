"""Benchmark zoo's sampling against plain OpenMM on one box."""

from pathlib import Path
from tempfile import TemporaryDirectory

import openmm
import torch

import zoo
from scripts.validation.timing import measure_seconds
from zoo.liquids.measurements import Liquid, Molecule
from zoo.liquids.openmm_engine import OpenMMEngine
from zoo.liquids.packing import pack_molecules
from zoo.liquids.state import create_liquid_state
from zoo.liquids.trajectory import FRAMES_PER_CHUNK, Trajectory

STEPS_PER_FRAME, REPEAT_COUNT = 100, 3


def compare_with_openmm(directory: Path) -> None:
    """Time both alternately on one core, so that variations in CPU speed affect them equally."""
    torch.set_num_threads(1)
    state = create_liquid_state(Liquid((Molecule("CCO", ()),), (1.0,), 298.15, 1.0), 9.0, None)
    engine = OpenMMEngine(zoo.load("small.offxml"), state, pack_molecules(state, 1), 1, 0)
    engine.minimize_and_equilibrate()
    integrator = openmm.XmlSerializer.clone(engine.integrator)
    platform = engine.context.getPlatform()
    context = openmm.Context(engine.context.getSystem(), integrator, platform, {"Threads": "1"})
    context.setState(engine.context.getState(getPositions=True, getVelocities=True))

    def run_zoo() -> None:
        frames = [engine.run_steps(STEPS_PER_FRAME) for _ in range(FRAMES_PER_CHUNK)]
        Trajectory(directory, state).append_chunk(frames, engine.atoms)

    def run_openmm() -> None:
        integrator.step(STEPS_PER_FRAME * FRAMES_PER_CHUNK)

    timings = [(measure_seconds(run_zoo), measure_seconds(run_openmm)) for _ in range(REPEAT_COUNT)]
    zoo_seconds, openmm_seconds = map(sum, zip(*timings, strict=True))
    print(
        f"{state}: zoo {zoo_seconds:.1f} s, plain OpenMM {openmm_seconds:.1f} s, "
        f"ratio {zoo_seconds / openmm_seconds:.3f}"
    )


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        compare_with_openmm(Path(temporary_directory))
