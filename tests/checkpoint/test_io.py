"""Safe loading of checkpoints, and errors for invalid or corrupt files."""

import subprocess
import sys

import pytest
import torch

import zoo
from tests.helpers import run_cli
from zoo.checkpoint.io import read_checkpoint
from zoo.checkpoint.migrations import FORMAT_VERSION
from zoo.utils.files import find_checkpoint


def test_checkpoint_loads_with_weights_only_and_contains_no_import_paths(quick_run):
    path = quick_run / "last.ckpt"
    program = f"import torch; print(torch.load({str(path)!r}, weights_only=True))"
    text = subprocess.run(
        [sys.executable, "-c", program], check=True, capture_output=True, text=True
    ).stdout
    assert "'type': 'heron'" in text
    assert "'units': {'energy': 'eV', 'length': 'Å'}" in text
    for identifier in ("class_path", "zoo.", "Heron", "ForceField", "CheckpointCallback", "SOAP"):
        assert identifier not in text


def write_modified_checkpoint(path, destination, mutate):
    checkpoint = read_checkpoint(path)
    mutate(checkpoint)
    torch.save(checkpoint, destination)
    return destination


class FileCreatingPayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("command", ["fit", "test"])
def test_loading_executes_no_code_from_checkpoint(tmp_path, quick_run, command):
    marker = tmp_path / "executed"
    class_spec = {"class_path": "logging.FileHandler", "init_args": {"filename": str(marker)}}
    mutations = [
        lambda checkpoint: checkpoint.update(extra=FileCreatingPayload(marker)),
        lambda checkpoint: checkpoint.update(
            hyper_parameters={"potential": class_spec, "_instantiator": "os.system"}
        ),
        lambda checkpoint: checkpoint["zoo"]["potential"].update(type="logging.FileHandler"),
        lambda checkpoint: checkpoint["zoo"]["recipe"].update(targets=[class_spec]),
        lambda checkpoint: checkpoint["zoo"]["trainer"].update(
            callbacks=[class_spec], logger=class_spec
        ),
    ]
    options = ["--trainer.max_epochs=3", "--model.compile=false"]
    options += ["--trainer.default_root_dir", tmp_path]
    exit_statuses = []
    for mutate in mutations:
        path = write_modified_checkpoint(
            quick_run / "last.ckpt", tmp_path / "modified.ckpt", mutate
        )
        exit_statuses.append(run_cli(command, "--ckpt_path", path, *options))
    assert exit_statuses == [1, 0, 1, 1, 1]
    assert not marker.exists()


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda checkpoint: checkpoint.pop("zoo"), "is not a zoo checkpoint"),
        (
            lambda checkpoint: checkpoint["zoo"].update(format_version=FORMAT_VERSION + 1),
            "Upgrade zoo",
        ),
        (
            lambda checkpoint: checkpoint["zoo"]["potential"].update(channels=10**9),
            "channels must be",
        ),
        (lambda checkpoint: checkpoint["state_dict"].popitem(), "contains no valid force field"),
    ],
)
def test_load_rejects_invalid_contents(tmp_path, quick_run, mutate, message):
    with pytest.raises(zoo.ZooError, match=rf"modified\.ckpt.*{message}"):
        zoo.load(
            write_modified_checkpoint(quick_run / "best.ckpt", tmp_path / "modified.ckpt", mutate)
        )


def test_load_rejects_missing_and_truncated_files(tmp_path, quick_run):
    with pytest.raises(zoo.ZooError, match=r"a\.ckpt.*No such file"):
        zoo.load(tmp_path / "a.ckpt")
    (tmp_path / "a.ckpt").write_bytes((quick_run / "best.ckpt").read_bytes()[:5000])
    with pytest.raises(zoo.ZooError, match=r"a\.ckpt.*truncated"):
        zoo.load(tmp_path / "a.ckpt")


def test_load_rejects_zeroed_blocks(tmp_path):
    contents = find_checkpoint("ethanol").read_bytes()
    for start in range(1000, len(contents) - 4096, len(contents) // 12):
        corrupted = contents[:start] + bytes(4096) + contents[start + 4096 :]
        (tmp_path / "a.ckpt").write_bytes(corrupted)
        with pytest.raises(zoo.ZooError, match=r"a\.ckpt"):
            zoo.load(tmp_path / "a.ckpt")
