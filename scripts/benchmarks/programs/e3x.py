"""The network and training loop of E3x's MD17 tutorial, compiled with `jax.jit`, in kcal/mol."""

from functools import partial
from typing import Any

import ase.io
import e3x
import flax
import jax
import numpy as np
import optax
from ase import Atoms, units
from ase.calculators.calculator import Calculator

from scripts.benchmarks.programs import CUTOFF, Curve, Job

KCAL = units.kcal / units.mol
FEATURES, BATCH_SIZE, EPOCHS = 32, 10, 100
zeros = jax.nn.initializers.zeros


class Network(flax.linen.Module):
    """A map from one molecule's positions [frames, atoms, 3] to energies [frames], as one graph."""

    @flax.linen.compact
    def __call__(self, numbers: jax.Array, positions: jax.Array) -> jax.Array:
        frame_count, atom_count, _ = positions.shape
        offsets = np.arange(frame_count)[:, None] * atom_count
        receivers, senders = (
            (offsets + indices).ravel() for indices in np.nonzero(1 - np.eye(atom_count))
        )
        numbers, positions = jax.numpy.tile(numbers, frame_count), positions.reshape(-1, 3)
        basis = e3x.nn.basis(
            positions[senders] - positions[receivers],
            num=16,
            max_degree=2,
            radial_fn=e3x.nn.reciprocal_bernstein,
            cutoff_fn=partial(e3x.nn.smooth_cutoff, cutoff=CUTOFF),
        )
        x = e3x.nn.Embed(119, FEATURES)(numbers)
        for output_irreps in ({}, {}, {"max_degree": 0, "include_pseudotensors": False}):
            messages = e3x.nn.MessagePass(**output_irreps)(
                x, basis, dst_idx=receivers, src_idx=senders
            )
            x = e3x.nn.change_max_degree_or_type(x, **output_irreps)
            hidden = e3x.nn.silu(e3x.nn.Dense(FEATURES)(e3x.nn.add(x, messages)))
            x = e3x.nn.add(x, e3x.nn.Dense(FEATURES, kernel_init=zeros)(hidden))
        energies = flax.linen.Dense(1, use_bias=False, kernel_init=zeros)(x).ravel()
        energies += self.param("bias", zeros, (119,))[numbers]
        return energies.reshape(frame_count, -1).sum(1)


@jax.jit
def predict_batch(
    weights: Any, numbers: jax.Array, positions: jax.Array
) -> tuple[jax.Array, jax.Array]:
    energies, vjp = jax.vjp(partial(Network().apply, weights, numbers), positions)
    return energies, vjp(-jax.numpy.ones_like(energies))[0]


def _read_arrays(job: Job, name: str, offset: float = 0.0) -> list[np.ndarray]:
    frames = ase.io.read(job.data_directory / f"{name}.xyz", ":")
    columns = [
        (atoms.positions, atoms.get_potential_energy() / KCAL - offset, atoms.get_forces() / KCAL)
        for atoms in frames
    ]
    return [np.array(column) for column in zip(*columns, strict=True)]


def _initialize_weights(atoms: Atoms) -> Any:
    return jax.jit(Network().init)(jax.random.key(0), atoms.numbers, atoms.positions[None])


def train_model(job: Job) -> Curve:
    molecule = ase.io.read(job.data_directory / "train.xyz", 0)
    offset = _read_arrays(job, "train")[1].mean()
    train_arrays = _read_arrays(job, "train", offset)
    positions, _, forces = _read_arrays(job, "val")
    weights, adam = _initialize_weights(molecule), optax.adam(0.01)

    def compute_loss(weights: Any, positions: jax.Array, *labels: jax.Array) -> jax.Array:
        pairs = zip(predict_batch(weights, molecule.numbers, positions), labels, strict=True)
        return sum(optax.l2_loss(*pair).mean() for pair in pairs)

    @jax.jit
    def apply_step(weights: Any, state: Any, batch: list[jax.Array]) -> tuple[Any, Any]:
        updates, state = adam.update(jax.grad(compute_loss)(weights, *batch), state)
        return optax.apply_updates(weights, updates), state

    state, rng, curve = adam.init(weights), np.random.default_rng(0), []
    for _ in range(EPOCHS):
        for rows in rng.permutation(len(train_arrays[0])).reshape(-1, BATCH_SIZE):
            weights, state = apply_step(weights, state, [column[rows] for column in train_arrays])
        batches = positions.reshape(-1, BATCH_SIZE, *positions.shape[1:])
        predicted = np.concatenate(
            [predict_batch(weights, molecule.numbers, batch)[1] for batch in batches]
        )
        curve.append(
            (job.get_elapsed_seconds(), 1e3 * KCAL * float(np.abs(predicted - forces).mean()))
        )
        if curve[-1][1] == min(error for _, error in curve):
            stored = flax.serialization.msgpack_serialize([jax.device_get(weights), float(offset)])
            (job.output_directory / "best.msgpack").write_bytes(stored)
    return curve


def create_calculator(job: Job) -> Calculator:
    stored, offset = flax.serialization.msgpack_restore(
        (job.output_directory / "best.msgpack").read_bytes()
    )
    weights = jax.device_put(stored)

    class E3xCalculator(Calculator):
        implemented_properties = ("energy", "forces")

        def predict_arrays(self, atoms: Atoms) -> tuple[jax.Array, jax.Array]:
            return jax.block_until_ready(
                predict_batch(weights, atoms.numbers, atoms.positions[None])
            )

        def calculate(self, atoms: Atoms, *_: Any) -> None:
            super().calculate(atoms)
            energy, forces = (np.asarray(result, float)[0] for result in self.predict_arrays(atoms))
            self.results = {"energy": (energy + offset) * KCAL, "forces": forces * KCAL}

    return E3xCalculator()
