"""The reaction class of a guess, which defines a screener's applicability domain."""

from collections import Counter

import numpy as np
from ase.data import chemical_symbols
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from zoo.screening.data.guesses import Guesses
from zoo.screening.models.reaction_center import BOND_CUTOFF, find_reaction_center

# A class is in the domain if it reaches this fraction or this count of the training guesses.
MIN_CLASS_FRACTION, MIN_CLASS_COUNT = 0.02, 50
# Hydrogen abstraction by an oxygen radical. The default for checkpoints that store no classes.
DEFAULT_CLASSES = tuple(f"intermolecular {donor}-H-O (2 fragments)" for donor in "CNO")


def classify_reactions(guesses: Guesses, rows: np.ndarray) -> list[str]:
    """Return each row's class: the elements of X-H-Y and the fragments after removing the H."""
    classes = []
    for batch in guesses.iterate_batches(rows):
        center = find_reaction_center(batch)
        guess_count, atom_count = batch.numbers.shape
        guess_index, sender, receiver = (center.scaled_distances < BOND_CUTOFF).numpy().nonzero()
        bridges = center.bridge_indices.numpy()
        h_index = bridges[guess_index, 1]
        edge_mask = (sender != h_index) & (receiver != h_index)
        edges = (np.stack([sender, receiver]) + guess_index * atom_count)[:, edge_mask]
        graph = coo_array((np.ones(edges.shape[1]), edges), (guess_count * atom_count,) * 2)
        fragment_ids = connected_components(graph, directed=False)[1].reshape(guess_count, -1)
        for numbers, ids, bridge in zip(batch.numbers.numpy(), fragment_ids, bridges, strict=True):
            x, middle, y = (chemical_symbols[number] for number in numbers[bridge])
            kind = "intramolecular" if ids[bridge[0]] == ids[bridge[2]] else "intermolecular"
            count = len(set(ids[numbers > 0])) - 1
            fragments = "1 fragment" if count == 1 else f"{count} fragments"
            classes.append(f"{kind} {min(x, y)}-{middle}-{max(x, y)} ({fragments})")
    return classes


def find_trained_classes(guesses: Guesses, rows: np.ndarray) -> list[str]:
    """Return the classes that reach `MIN_CLASS_COUNT` or `MIN_CLASS_FRACTION` of `rows`."""
    min_count = min(MIN_CLASS_COUNT, MIN_CLASS_FRACTION * len(rows))
    counts = Counter(classify_reactions(guesses, rows))
    return sorted(name for name, count in counts.items() if count >= min_count)
