"""Repeatedly kill a training run at a random time, and resume it from `last.ckpt`."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from zoo.checkpoint.io import read_checkpoint

KILL_COUNT = 20
# Saving at every step makes many of the kills interrupt a checkpoint write.
OPTIONS = ["--trainer.val_check_interval=1", "--trainer.max_steps=100000", "--model.compile=false"]
SMALL_DATA_OPTIONS = ["--data.train_size=16", "--data.val_size=2"]


def main() -> None:
    random.seed(0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        start_options, step, partial_write_count = SMALL_DATA_OPTIONS, 0, 0
        # One additional run verifies the resumption after the last kill.
        for kill_index in range(KILL_COUNT + 1):
            root = Path(temporary_directory) / str(kill_index)
            command = [sys.executable, "-m", "zoo", "fit", f"--trainer.default_root_dir={root}"]
            with subprocess.Popen(
                [*command, *OPTIONS, *start_options], stdout=subprocess.DEVNULL
            ) as process:
                while not any(
                    read_checkpoint(path)["global_step"] > step for path in root.glob("*/last.ckpt")
                ):
                    if process.poll() is not None:
                        sys.exit(f"Run {kill_index} exited with status {process.returncode}.")
                    time.sleep(0.1)
                time.sleep(random.uniform(0, 0.5))
                process.kill()
            (checkpoint,) = root.glob("*/last.ckpt")
            read_checkpoint(checkpoint.with_name("best.ckpt"))
            start_options, step = (
                [f"--ckpt_path={checkpoint}"],
                read_checkpoint(checkpoint)["global_step"],
            )
            partial_write_count += any(root.glob("*/.*.partial"))
    print(
        f"The run resumed after all {KILL_COUNT} kills, up to step {step}. "
        f"{partial_write_count} kills interrupted a checkpoint write."
    )


if __name__ == "__main__":
    main()
