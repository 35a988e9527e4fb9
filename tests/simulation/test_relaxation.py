import ase.io
import pytest
from ase import Atoms
from ase.build import molecule
from ase.calculators.lj import LennardJones

from zoo.simulation import RelaxationConfig, relax_structure, relax_structures


def create_dimer(distance):
    return Atoms("Ar2", [[0, 0, 0], [distance, 0, 0]], calculator=LennardJones(rc=100))


def test_relax_structure_converges_to_lennard_jones_minimum():
    atoms = create_dimer(1.2)
    result = relax_structure(atoms, RelaxationConfig(fmax=1e-5))
    assert result.is_converged
    assert atoms.get_distance(0, 1) == pytest.approx(2 ** (1 / 6))
    assert result.energy == pytest.approx(-1)
    assert result.initial_energy == pytest.approx(4 * (1.2**-12 - 1.2**-6))


def test_relax_structures_continues_after_failure(ethanol):
    ammonia = molecule("NH3", calculator=ethanol.calc)
    failed, converged = relax_structures([ammonia, ethanol], RelaxationConfig(fmax=0.1))
    assert failed.info["relax_status"].startswith("failed: ")
    assert converged.info["relax_status"] == "converged"


def test_relax_structures_writes_completed_frames_on_interrupt():
    def raise_interrupt(_stage, completed, _total):
        if completed == 2:
            raise KeyboardInterrupt

    structures = [create_dimer(distance) for distance in (1.1, 1.2, 1.3)]
    with pytest.raises(KeyboardInterrupt):
        relax_structures(structures, output="out.xyz", on_progress=raise_interrupt)
    assert len(ase.io.read("out.xyz", ":")) == 2
