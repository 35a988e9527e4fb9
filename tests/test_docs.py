"""Tests of the documentation: its examples, its links and the generated option reference."""

import glob
import re
import shlex
from pathlib import Path
from unittest.mock import patch

import pytest

from scripts.release.reference import REFERENCE_PATH, SECTIONS, generate_reference, list_options
from tests.helpers import load_ethanol_frames, run_cli, write_xyz
from tests.screening.helpers import read_bundled_rows, write_csv
from zoo.data.readers import READERS
from zoo.potentials.registry import NETWORKS
from zoo.potentials.terms import TERMS

ROOT = Path(__file__).parents[1]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    ROOT / "checkpoints/README.md",
    *sorted(ROOT.glob("docs/*.md")),
]
# The commands of the two excluded pages reproduce measurements on external data.
EXECUTABLE_PAGES = [page for page in PAGES if page.stem not in ("benchmarks", "validation")]
# These commands need minutes, several devices, a download or user-supplied files.
SKIPPED_COMMAND = re.compile(r"composite|--trainer.devices|rmd17_|part1|\*\*|zoo collect")
CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RELATIVE_LINK = re.compile(r"\]\((?!http)([^#)]*)#?([^)]*)\)")


def get_page_id(page):
    return page.relative_to(ROOT).with_suffix("").as_posix()


def parse_commands(code):
    """Yield the arguments of each `zoo` command, with each glob replaced by its first match."""
    for line in code.replace("\\\n", "").splitlines():
        line = line.removeprefix("scripts/env ")
        if line.startswith("zoo ") and not SKIPPED_COMMAND.search(line):
            tokens = shlex.split(line, comments=True)[1:]
            yield [glob.glob(token)[0] if "*" in token else token for token in tokens]  # noqa: PTH207


def add_step_limit(arguments):
    """Return `arguments` with options that limit a fit or a simulation to a few steps."""
    command = arguments[0]
    if command == "md" and "--steps" not in arguments:
        return [*arguments, "--steps=20"]
    if command == "cross-validate":
        return [*arguments, "--trainer.max_steps=3", "--folds=2", "--repeats=1"]
    if command == "fit":
        max_steps = 4 if "--ckpt_path" in arguments else 3  # A resumed run takes one more step.
        return [*arguments, f"--trainer.max_steps={max_steps}"]
    return arguments


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    text = CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", EXECUTABLE_PAGES, ids=get_page_id)
def test_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CXX", "no-compiler")  # A compiler process would outlive the test.
    monkeypatch.setattr("zoo.potentials.uncertainty_calibration.SAMPLE_ATOMS", 500)
    write_xyz("frames.xyz", load_ethanol_frames(30))
    write_csv("guesses.csv", read_bundled_rows(200))
    for language, code in CODE_BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            with patch.dict(NETWORKS), patch.dict(READERS), patch.dict(TERMS):
                exec(compile(code, page.name, "exec"), {"__name__": "example"})
        elif language == "bash":
            for arguments in parse_commands(code):
                assert run_cli(*add_step_limit(arguments)) == 0, arguments


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_relative_links_resolve(page):
    for path, anchor in RELATIVE_LINK.findall(page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), f"{path} does not exist"
        assert not anchor or anchor in list_anchors(target), f"{target.name} has no #{anchor}"


def test_reference_page_matches_configs():
    committed = REFERENCE_PATH.read_text(encoding="utf-8")
    assert committed == generate_reference(), "Run `python -m scripts.release.reference`."


def test_reference_describes_every_option():
    undocumented_options = [
        f"{component.__name__}.{option.name}"
        for _, components in SECTIONS.values()
        for component in components.values()
        for option in list_options(component)
        if not option.description
    ]
    assert not undocumented_options
