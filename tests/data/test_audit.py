import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.emt import EMT

from scripts.validation.label_audit import list_false_alarms
from tests.helpers import attach_labels, find_case, load_ethanol_frames, write_xyz
from zoo.data.dataset import FrameDataset
from zoo.data.reading import iterate_original_structures, read_frames
from zoo.errors import ZooError

ALL_ELECTRON_ENERGIES = {"H": -16.0, "C": -1036.0, "N": -1488.0, "O": -2045.0}
VALENCE_ENERGIES = {"H": -3.6, "C": -9.0, "N": -8.3, "O": -6.6}
MOLECULE_NAMES = [
    "CH4",
    "H2O",
    "NH3",
    "C2H6",
    "CH3OH",
    "C2H4",
    "CO2",
    "HCN",
    "H2CO",
    "C3H8",
    "C6H6",
]


def select_frames(tmp_path, frames, **options):
    return FrameDataset(str(write_xyz(tmp_path / "a.xyz", frames)), **options).selection


def build_molecules(reference_energies, copy_count):
    frames, rng = [], np.random.default_rng(0)
    for name in MOLECULE_NAMES * copy_count:
        (atoms := molecule(name)).rattle(0.02, rng=rng)
        energy = sum(map(reference_energies.get, atoms.symbols)) + rng.normal(0, 0.5)
        frames.append(attach_labels(atoms, energy=energy))
    return frames


def attach_emt_labels(atoms):
    atoms.calc = EMT()
    return attach_labels(atoms, energy=atoms.get_potential_energy(), forces=atoms.get_forces())


@pytest.mark.parametrize(
    ("transform", "reason", "message"),
    [
        (
            lambda forces: forces @ [[0, 1, 0], [-1, 0, 0], [0, 0, 1]],
            "net torque",
            "coordinate system",
        ),
        (lambda forces: forces + np.array([0, 0, 1]), "net force", "net force is 9 eV/Å"),
    ],
)
def test_audit_detects_net_force_and_torque(tmp_path, transform, reason, message):
    frames = load_ethanol_frames(12)
    for index in (4, 7):
        frames[index].calc.results["forces"] = transform(frames[index].get_forces())
    with pytest.raises(
        ZooError, match=rf"(?s)frame 5: .*{message}.*frame 8.*suspect_labels keep"
    ) as error:
        select_frames(tmp_path, frames)
    assert (error.value.path, error.value.frame) == (str(tmp_path / "a.xyz"), 5)
    excluded = select_frames(tmp_path, frames, suspect_labels="exclude").excluded
    assert excluded[reason].tolist() == [4, 7]
    assert len(select_frames(tmp_path, frames, suspect_labels="keep").subset) == 12


def test_audit_excludes_file_with_torque_in_most_frames(tmp_path):
    frames = load_ethanol_frames(6)
    for atoms in frames[1:]:
        atoms.calc.results["forces"] = atoms.get_forces()[:, [1, 2, 0]]
    with pytest.raises(ZooError, match="every frame is excluded: net torque"):
        select_frames(tmp_path, frames, suspect_labels="exclude")


@pytest.mark.parametrize("copy_count", [1, 4])
@pytest.mark.parametrize(
    ("reference_energies", "energy"),
    [(ALL_ELECTRON_ENERGIES, 0.0), (ALL_ELECTRON_ENERGIES, -79.7), (VALENCE_ENERGIES, 0.0)],
)
def test_audit_reports_energy_outlier_in_mixed_molecules(
    tmp_path, reference_energies, energy, copy_count
):
    frames = build_molecules(reference_energies, copy_count)
    assert not select_frames(tmp_path, frames).excluded
    frames[3].calc.results["energy"] = energy
    with pytest.raises(ZooError, match=rf"a\.xyz, frame 4: the energy is {energy}"):
        select_frames(tmp_path, frames)
    excluded = select_frames(tmp_path, frames, suspect_labels="exclude").excluded
    assert excluded["energy outlier"].tolist() == [3]


def test_audit_reports_energy_outlier_in_conformers(tmp_path):
    frames = load_ethanol_frames(40)
    frames[16].calc.results["energy"] += 10
    with pytest.raises(ZooError, match="frame 17: the energy is"):
        select_frames(tmp_path, frames)


def test_audit_reports_conflicting_duplicates(tmp_path):
    frames = load_ethanol_frames(3) + load_ethanol_frames(1)
    frames[3].calc.results["energy"] += 5
    with pytest.raises(ZooError, match=r"frame 4: has the structure of .*frame 1.* 5 eV"):
        select_frames(tmp_path, frames)


@pytest.mark.parametrize(
    ("energy_shift", "force_factor", "message"),
    [(2.5, 1.5, "2.5 eV"), (0.1, 1, "0.1 eV"), (0, 1.5, "forces that differ"), (0.02, 1.005, None)],
)
def test_duplicates_conflict_above_numerical_noise(tmp_path, energy_shift, force_factor, message):
    frames = load_ethanol_frames(3)
    energy, forces = frames[0].get_potential_energy(), frames[0].get_forces()
    frames.append(
        attach_labels(
            frames[0][::-1], energy=energy + energy_shift, forces=forces[::-1] * force_factor
        )
    )
    if message:
        with pytest.raises(ZooError, match=f"frame 4: has the structure of .*{message}"):
            select_frames(tmp_path, frames)
    else:
        assert select_frames(tmp_path, frames).excluded["duplicate"].tolist() == [3]


def test_audit_compares_energies_at_similar_volume(tmp_path):
    frames = []
    for seed, scale in enumerate([1] * 40 + np.linspace(0.90, 1.12, 9).tolist()):
        atoms = bulk("Cu", cubic=True, a=3.6 * scale).repeat(2)
        atoms.rattle(0.03, seed=seed)
        frames.append(attach_emt_labels(atoms))
    assert not select_frames(tmp_path, frames).excluded
    frames[5].calc.results["energy"] += 20
    excluded = select_frames(tmp_path, frames, suspect_labels="exclude").excluded
    assert excluded["energy outlier"].tolist() == [5]


@pytest.mark.parametrize("symbol", ["H", "Au"])
def test_audit_accepts_dissociation_curve(tmp_path, symbol):
    distances = np.linspace(0.5 if symbol == "H" else 1.4, 8, 40)
    frames = [attach_emt_labels(Atoms([symbol] * 2, [[0, 0, 0], [0, 0, r]])) for r in distances]
    assert not select_frames(tmp_path, frames).excluded


def test_audit_accepts_compressed_crystal(tmp_path):
    frames = [attach_emt_labels(bulk("Pt", cubic=True, a=a)) for a in np.linspace(3, 4.2, 30)]
    assert not select_frames(tmp_path, frames).excluded


def test_pressure_check_rejects_undeclared_gpa(tmp_path):
    frames = []
    for seed, length in enumerate(np.linspace(3.57, 3.62, 8)):
        atoms = bulk("Cu", cubic=True, a=length)
        atoms.rattle(0.04, seed=seed)
        atoms.calc = EMT()
        stress = atoms.get_stress() / units.GPa
        frames.append(attach_labels(atoms, energy=atoms.get_potential_energy(), stress=stress))
    with pytest.raises(ZooError, match=r"pressures of one formula.*--data\.stress_unit"):
        select_frames(tmp_path, frames)
    assert not select_frames(tmp_path, frames, stress_unit="GPa").excluded


def test_audit_compares_levels_of_theory_across_files(tmp_path):
    text = (find_case("gaussian_scf_failed.log")).read_text().split(" >>>")[0]
    for index, method in enumerate(["RHF", "RB3LYP", "UHF"]):
        job = f"{text} SCF Done:  E({method}) =  -74.88 A.U.\n Normal termination\n"
        (tmp_path / f"{index}.log").write_text(job.replace("1.100000", f"1.0{index}0000"))
    assert len(FrameDataset(str(tmp_path / "[02].log")).usable) == 2
    with pytest.raises(ZooError, match=r"1\.log, frame 1: the level of theory is B3LYP.* is HF"):
        _ = FrameDataset(str(tmp_path / "*.log")).usable


def test_dataset_excludes_recomputed_step_and_empty_file(tmp_path):
    text = (find_case("charged/OUTCAR")).read_text()
    energy = read_frames(find_case("charged/OUTCAR")).columns.energy[0]
    (tmp_path / "OUTCAR.1").write_text(text + text.replace(f"{energy:.2f}", f"{energy + 0.1:.2f}"))
    (tmp_path / "OUTCAR.2").touch()
    data = FrameDataset(str(tmp_path / "OUTCAR.*"))
    assert data.frames.columns.energy[data.usable.indices] == pytest.approx([energy + 0.1])
    assert data.frames.sources[1].excluded == {"the file is empty": [1]}
    assert len(list(iterate_original_structures(data.predict_frames.frames))) == 2


def test_spin_filter_requires_spin_key(tmp_path):
    frames = load_ethanol_frames(4)
    with pytest.raises(ZooError, match="no frame specifies a spin"):
        select_frames(tmp_path, frames, spin=1)
    for atoms, value in zip(frames, [0, 1, 0, 1], strict=True):
        atoms.info["S"] = value
    with pytest.raises(ZooError, match="the key S has the values 0, 1"):
        select_frames(tmp_path, frames)
    assert len(select_frames(tmp_path, frames, spin="any").subset) == 4
    frames[0].info["S"] = 0.31
    assert len(select_frames(tmp_path, frames).subset) == 4


def test_audit_accepts_high_energies_of_distorted_structures(tmp_path):
    crystals = [bulk("Cu", cubic=True) for _ in range(20)]
    for seed, atoms in enumerate(crystals):
        atoms.rattle(0.02, seed=seed)
    distorted = [bulk("Cu", cubic=True, a=length) for length in (2.3, 2.9, 5.0)]
    distorted += [Atoms("Cu2", [[0, 0, 0], [0, 0, length]]) for length in (0.7, 1.2, 2.2, 6.0)]
    distorted.append(Atoms("Cu4", np.outer(range(4), [2.3, 0, 0])))
    frames = list(map(attach_emt_labels, crystals + distorted))
    assert max(atoms.get_potential_energy() / len(atoms) for atoms in frames) > 20
    assert not select_frames(tmp_path, frames).excluded


def test_audit_accepts_zero_relative_energy(tmp_path):
    frames = load_ethanol_frames(20)
    min_energy = min(atoms.get_potential_energy() for atoms in frames)
    for atoms in frames:
        atoms.calc.results["energy"] -= min_energy
    assert not select_frames(tmp_path, frames).excluded


@pytest.mark.parametrize("name", ["one_frame_unit.xyz", "one_frame_sign.xyz"])
def test_unit_checks_accept_single_symmetric_frame(name):
    assert len(FrameDataset(str(find_case(name))).usable) == 1


def test_unit_checks_pool_small_files(tmp_path):
    for index, atoms in enumerate(load_ethanol_frames(10)):
        forces = atoms.get_forces() / (units.kcal / units.mol)
        write_xyz(tmp_path / f"{index}.xyz", attach_labels(atoms, forces=forces))
    read_frames(tmp_path / "0.xyz")
    with pytest.raises(ZooError, match=r"0\.xyz and 9 more.*--data\.energy_unit kcal/mol"):
        read_frames(tmp_path / "*.xyz")


def test_audit_has_no_false_positives_on_generated_files(tmp_path):
    assert list_false_alarms(tmp_path, 40) == []


@pytest.mark.parametrize(
    "name",
    [
        "Li_train.xyz",
        "Si_train.xyz",
        "ch2_2000_test.db",
        "dimer_id0_train.xyz",
        "dipeptides_val.xyz",
        "test_H_transfer.xyz",
    ],
)
def test_audit_has_no_false_positives_on_public_files(real_data, name):
    assert not FrameDataset(str(real_data(name)), spin="any").selection.excluded
