"""Selection of frames by charge and spin multiplicity in `FrameDataset`."""

import numpy as np
import pytest
from ase import Atoms

from tests.helpers import attach_labels, load_ethanol_frames, write_xyz
from zoo.data.dataset import FrameDataset
from zoo.errors import ZooError


def test_unspecified_multiplicity_defaults_to_lowest(tmp_path):
    def write_frames(**info):
        frames = load_ethanol_frames(12)
        for atoms in frames[:6]:
            atoms.info |= info
        return str(write_xyz(tmp_path / "a.xyz", frames))

    path = write_frames(multiplicity=3)
    with pytest.raises(ZooError, match=r"frame 7: the spin differs.*1 in 6, 3 in 6"):
        _ = FrameDataset(path).usable
    assert FrameDataset(path, spin=3).usable.indices.tolist() == list(range(6))
    assert FrameDataset(path, spin=1).usable.indices.tolist() == list(range(6, 12))
    unspecified_path = str(write_xyz(tmp_path / "b.xyz", load_ethanol_frames(2, start=20)))
    with pytest.raises(ZooError, match="has spin 1, but the training frames have spin 3"):
        _ = FrameDataset(path, unspecified_path, spin=3).test_frames
    for singlet in ({"multiplicity": 1}, {"spin": 0}):
        assert len(FrameDataset(write_frames(**singlet)).usable) == 12


@pytest.mark.parametrize(("quantity", "key"), [("charge", "total_charge"), ("spin", "spin")])
def test_mixed_charges_and_spins_require_explicit_selection(tmp_path, quantity, key):
    frames = load_ethanol_frames(12)
    for index, atoms in enumerate(frames):
        atoms.info[key] = 1 if index < 8 else 3
    path = str(write_xyz(tmp_path / "a.xyz", [*frames, attach_labels(Atoms("H"), energy=-13.6)]))
    with pytest.raises(ZooError, match=rf"frame 9: the {quantity} differs.*--data\.{quantity} 1"):
        _ = FrameDataset(path).splits
    selected_indices = np.concatenate(
        [subset.indices for subset in FrameDataset(path, **{quantity: 3}).splits]
    )
    assert sorted(selected_indices) == [8, 9, 10, 11]
    assert sum(map(len, FrameDataset(path, **{quantity: "any"}).splits)) == 12

    train_path = write_xyz(tmp_path / "b.xyz", frames[:8])
    test_path = write_xyz(tmp_path / "c.xyz", frames[8:])
    with pytest.raises(ZooError, match=rf"c\.xyz, frame 1: has {quantity} 3"):
        _ = FrameDataset(str(train_path), test_path=str(test_path)).test_frames
