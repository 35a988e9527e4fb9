import pytest

from zoo import Calculator
from zoo.simulation import load_structure


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CXX", "no-compiler")  # A background compilation would outlive the test.


@pytest.fixture
def ethanol():
    return load_structure("CCO", Calculator("ethanol", compile=False))
