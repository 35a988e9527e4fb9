"""Train the shipped models and write their cards. Data files are searched for under ZOO_DATA."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from scripts.release.checkpoints.cards import format_card
from scripts.release.checkpoints.recipes import RECIPES, write_qm7x
from zoo.checkpoint.io import read_checkpoint, write_checkpoint

OUTPUT_DIRECTORY = Path(__file__).parents[3] / "checkpoints"
# The optimizer state, which is most of a checkpoint's size, is omitted.
SHIPPED_KEYS = ("zoo", "state_dict", "epoch", "global_step", "pytorch-lightning_version")


def build_model(name: str, root: Path) -> None:
    recipe, path = RECIPES[name], OUTPUT_DIRECTORY / f"{name}.ckpt"
    arguments = ["fit", *recipe.options.split(), "--trainer.default_root_dir", str(root)]
    subprocess.run([sys.executable, "-m", "zoo", *arguments], check=True)
    checkpoint = read_checkpoint(max(root.glob("*/best.ckpt")))
    write_checkpoint({key: checkpoint[key] for key in SHIPPED_KEYS}, path)
    path.with_suffix(".md").write_text(format_card(path, recipe), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.release.checkpoints", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"Default: {', '.join(RECIPES)}.")
    names = parser.parse_args().names or RECIPES
    if unknown := set(names).difference(RECIPES):
        parser.error(f"unknown model {unknown.pop()!r}; expected one of {', '.join(RECIPES)}")
    with TemporaryDirectory() as temporary_directory:
        if "qm7x" in names:
            write_qm7x(Path(temporary_directory))
        # The checkpoint stores no directory for files that are resolved through ZOO_DATA.
        os.environ["ZOO_DATA"] = os.pathsep.join(
            [temporary_directory, os.environ.get("ZOO_DATA", "")]
        )
        for name in names:
            build_model(name, Path("runs") / name)


if __name__ == "__main__":
    main()
