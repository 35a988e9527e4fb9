"""`zoo convert`: the frames that a fit would read, as extxyz in eV and Å."""

from jsonargparse import ArgumentError, ArgumentParser

from zoo.data.config import DataConfig
from zoo.data.dataset import FrameDataset
from zoo.data.export import export_frames
from zoo.errors import ZooError
from zoo.reports import terminal
from zoo.reports.summary import describe_frames, format_frame_count
from zoo.utils.outputs import validate_output_path

SPLIT_OPTIONS = {
    *("test_path", "train_size", "val_size", "test_size"),
    *("split_by", "seed", "batch_size", "num_workers"),
}


def run_command(arguments: list[str]) -> int:
    parser = ArgumentParser(
        prog="zoo convert",
        description="Write the frames that `zoo fit` would read, as extxyz in eV and Å.",
        exit_on_error=False,
    )
    parser.add_class_arguments(DataConfig, "data", skip=set(SPLIT_OPTIONS))
    parser.add_argument("--output", type=str, required=True, help="The extxyz file to write.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the output file.")
    try:
        options = parser.parse_args(arguments[1:])
    except ArgumentError as error:
        raise ZooError(str(error).strip()) from None
    if options.data.path is None:
        raise ZooError("`zoo convert` needs --data.path.")
    output_path = validate_output_path(options.output, (".xyz", ".extxyz"), options.overwrite)

    data = FrameDataset(**options.data.as_dict())
    subset = export_frames(data, output_path)
    exclusions = data.selection.excluded.items() if len(subset) < len(data.frames) else ()
    terminal.print_lines(describe_frames(data.frames, {}, exclusions))
    print(f"Wrote {format_frame_count(len(subset))} to {output_path}, in eV and Å.")
    return 0
