import re
import sys
import tomllib
from pathlib import Path

import pytest

from tests.helpers import run_cli, run_cli_process
from zoo.utils import extras


@pytest.mark.parametrize(
    ("version", "expected_hint"), [((3, 15), "Use Python 3.14."), ((3, 14), "pip install .")]
)
def test_missing_h5py_prints_single_line_error(
    tmp_path, monkeypatch, capsys, version, expected_hint
):
    path = tmp_path / "frames.h5"
    path.write_bytes(b"\x89HDF")
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    monkeypatch.setattr(extras, "sys", type(sys)("sys"))
    extras.sys.version_info = version
    assert run_cli("fit", "--data.path", path, "--trainer.default_root_dir", tmp_path) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "needs h5py" in line
    assert line.endswith(expected_hint)


def test_modules_without_python_315_build_match_environment_markers():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["liquids"]
    excluded_modules = {re.match(r"\w+", line)[0] for line in requirements if "< '3.15'" in line}
    assert excluded_modules == extras.MODULES_WITHOUT_PYTHON_315_BUILD


@pytest.mark.parametrize(
    ("arguments", "expected_status"),
    [(["models", "--help"], 0), (["models", "-x"], 2), (["nothing"], 1)],
)
def test_cli_process_prints_usage_and_returns_exit_status(arguments, expected_status):
    result = run_cli_process(*arguments)
    assert result.returncode == expected_status
    assert "usage" in result.stdout + result.stderr
