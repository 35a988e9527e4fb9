"""The steps of program outputs: exclusion reasons, results, and the merging of chained jobs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from zoo.data.readers.block import LEVEL_KEY, ExcludedFrame

type Step = Atoms | ExcludedFrame

UNCONVERGED = ExcludedFrame("SCF not converged")
INCOMPLETE = ExcludedFrame("step not finished")
NO_GEOMETRY = ExcludedFrame("geometry not printed")
OVERFLOW = ExcludedFrame("number printed as asterisks")
OTHER_LEVEL = ExcludedFrame("level of theory differs from the rest of the file")

SAME_POSITION_TOLERANCE = 2e-6  # Å. Gaussian and ORCA print six decimals.


class JobStep(NamedTuple):
    """One step of a file whose chained jobs may differ in level of theory."""

    step: Step
    level: str  # "METHOD/BASIS". The basis is comparable only among frames of one formula.


def parse_state(match: re.Match[str]) -> dict[str, int]:
    """Return the charge and the multiplicity, which are the two groups of `match`."""
    return {"charge": int(match[1]), "multiplicity": int(match[2])}


def attach_results(atoms: Atoms, **results: Any) -> Atoms:
    """Attach the `results` that are not None, in eV and Å, to `atoms` as a calculator."""
    atoms.calc = SinglePointCalculator(atoms, **results)
    return atoms


def get_geometry(step: Step) -> Atoms | None:
    return step.geometry if isinstance(step, ExcludedFrame) else step


def complete_step(step: Step, geometry: Atoms | None, state: Mapping[str, float]) -> Step:
    """Attach `geometry` to an excluded step, and add the charge and multiplicity in `state`."""
    if isinstance(step, ExcludedFrame):
        step = step.attach_geometry(geometry)
    if (atoms := get_geometry(step)) is not None:
        atoms.info |= state
    return step


def has_result(atoms: Atoms, name: str) -> bool:
    return atoms.calc is not None and name in atoms.calc.results


def _is_repeated(previous: Step, atoms: Atoms) -> bool:
    return (
        isinstance(previous, Atoms)
        and previous.info == atoms.info
        and np.array_equal(previous.numbers, atoms.numbers)
        and np.allclose(previous.positions, atoms.positions, rtol=0, atol=SAME_POSITION_TOLERANCE)
    )


def merge_jobs(job_steps: list[JobStep]) -> Iterator[Step]:
    """Select one level of theory per formula, and deduplicate consecutive equal geometries.

    Levels are ranked by their number of frames with forces, then of other frames, then by recency.
    """
    counts: dict[str, Counter[tuple[str, bool]]] = defaultdict(Counter)
    for step, level in reversed(job_steps):
        if isinstance(step, Atoms) and step.calc:
            counts[step.get_chemical_formula()][level, has_result(step, "forces")] += 1
    selected_levels = {
        formula: max(count, key=lambda key: (count[key[0], True], count[key[0], False]))[0]
        for formula, count in counts.items()
    }
    steps: list[Step] = []
    for step, level in job_steps:
        if isinstance(step, ExcludedFrame):
            steps.append(step)
        elif step.calc and level != selected_levels[step.get_chemical_formula()]:
            steps.append(OTHER_LEVEL.attach_geometry(step))
        elif not steps or not _is_repeated(steps[-1], step):
            steps.append(step)
        elif has_result(step, "forces") or (step.calc and not has_result(steps[-1], "forces")):
            steps[-1] = step
    for step in steps:
        if isinstance(step, Atoms) and step.calc:
            level = selected_levels[step.get_chemical_formula()]
            if not level.startswith("/"):  # An excerpt may not name its method.
                step.info[LEVEL_KEY] = level
        yield step
