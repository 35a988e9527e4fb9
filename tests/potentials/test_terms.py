"""Optional energy terms, and the conformance check that tests them."""

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import molecule

import zoo
from tests.helpers import SMALL_NETWORK, create_random_potential, generate_copper_frames
from tests.potentials.smirnoff.helpers import generate_rattled_conformers, load_small_force_field
from zoo.potentials.conformance import ConformanceError
from zoo.potentials.terms import TERMS, EnergyTerm

STRUCTURES = [molecule("CH3OH"), *generate_copper_frames(1), Atoms("H")]


class PairAndVolumeTerm(EnergyTerm):
    """Gaussian pair energies from the edges, and a charge-dependent energy per volume."""

    def __init__(self):
        super().__init__()
        self.strength = torch.nn.Parameter(torch.tensor(0.5))

    def forward(self, systems):
        pairs = self.strength * systems.graph.vectors.square().sum(2).neg().exp().sum(1)
        return pairs + ((7 + systems.charge) / systems.volume + systems.charge)[systems.batch]


class ExternalField(EnergyTerm):
    def forward(self, systems):
        return systems.pos[:, 0]


class DetachedPairTerm(EnergyTerm):
    def forward(self, systems):
        return systems.graph.vectors.detach().square().sum(2).neg().exp().sum(1)


class DetachedVolumeTerm(EnergyTerm):
    def forward(self, systems):
        return (100 / systems.volume.detach())[systems.batch]


class TruncatedPairTerm(EnergyTerm):
    def forward(self, systems):
        distances = systems.graph.vectors.norm(dim=2)
        return ((distances < self.cutoff) / distances).sum(1)


class UnmaskedPairTerm(EnergyTerm):
    def forward(self, systems):
        return systems.graph.vectors.norm(dim=2).reciprocal().sum(1)


class EnvelopedPairTerm(EnergyTerm):
    def forward(self, systems):
        distances = systems.graph.vectors.norm(dim=2)
        return (self.compute_envelope(distances) / distances).sum(1)


class BatchCouplingTerm(EnergyTerm):
    def forward(self, systems):
        return torch.full_like(systems.pos[:, 0], len(systems.volume))


@pytest.fixture
def create_with_term(monkeypatch):
    def create_potential(term_class):
        monkeypatch.setitem(TERMS, "extra", term_class)
        return create_random_potential(SMALL_NETWORK | {"extra": True})

    return create_potential


def test_term_adds_analytic_energy_and_forces(create_with_term):
    potential, distance = create_with_term(PairAndVolumeTerm), 0.9
    atoms = Atoms("H2", [[0, 0, 0], [distance, 0, 0]], info={"charge": 1})
    with_term = potential.predict(atoms)
    strength = potential.terms.pop("extra").strength.item()
    without_term = potential.predict(atoms)
    pair_energy = 2 * strength * np.exp(-(distance**2))
    assert (with_term.energy - without_term.energy).item() == pytest.approx(pair_energy + 2)
    force = (with_term.forces - without_term.forces)[1, 0].item()
    assert force == pytest.approx(2 * distance * pair_energy)


def test_atomic_outputs_sum_to_totals(create_with_term):
    potential, atoms = create_with_term(PairAndVolumeTerm), STRUCTURES[1]
    potential.offsets[29] = -1000.0
    outputs = potential.predict_atomic(potential.create_batch([atoms]))
    energy, _, stress = potential.predict(atoms, stress=True)
    assert outputs.energies.max() < -900
    torch.testing.assert_close(outputs.energies.sum(), energy[0])
    torch.testing.assert_close(outputs.strain_derivatives.sum(0) / atoms.get_volume(), stress[0])


@pytest.mark.usefixtures("skip_reports")
def test_registered_term_is_trained_and_restored(monkeypatch, tmp_path, ethanol_file):
    monkeypatch.setitem(TERMS, "extra", PairAndVolumeTerm)
    options = dict(compile=False, max_steps=3, default_root_dir=tmp_path)
    spec = SMALL_NETWORK | {"extra": True}
    run = zoo.TrainingConfig(spec, data={"path": ethanol_file}, **options).fit()
    assert zoo.load(run.checkpoint).terms["extra"].strength != 0.5


def test_conformance_check_accepts_valid_potentials(create_with_term):
    zoo.check_potential(create_with_term(PairAndVolumeTerm), STRUCTURES)
    zoo.check_potential(create_with_term(EnvelopedPairTerm), STRUCTURES[0])
    zoo.check_potential(zoo.load("qm7x", compile=False), [molecule("NH3"), molecule("C2H6")])
    zoo.check_potential(load_small_force_field(), generate_rattled_conformers("CCO", 2))


@pytest.mark.parametrize(
    ("term_class", "message"),
    [
        (ExternalField, "invariance of the energy"),
        (DetachedPairTerm, "forces as the gradient"),
        (DetachedVolumeTerm, "stress as the gradient"),
        (TruncatedPairTerm, "Continuity at the cutoff"),
        (UnmaskedPairTerm, "Independence of the batch"),
        (BatchCouplingTerm, "Independence of the batch"),
    ],
)
def test_conformance_check_names_violated_property(create_with_term, term_class, message):
    with pytest.raises(ConformanceError, match=message):
        zoo.check_potential(create_with_term(term_class), STRUCTURES[:2])


def test_term_with_invalid_output_shape_raises(create_with_term, monkeypatch):
    monkeypatch.setattr(ExternalField, "forward", lambda _, systems: systems.pos)
    with pytest.raises(zoo.ZooError, match=r"ExternalField must .* \[atoms\], not \[6, 3\]"):
        create_with_term(ExternalField).predict(STRUCTURES[0])
