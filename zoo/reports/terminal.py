"""Terminal output: tables and a progress bar. User text is never parsed as rich markup."""

import sys
import time
from collections.abc import Sequence

from lightning_utilities.core.rank_zero import rank_zero_only
from rich import box, progress
from rich.console import Console
from rich.table import Table

from zoo.reports.page import Section

REDRAW_INTERVAL_SECONDS = 0.25
LOG_INTERVAL_SECONDS = 15.0
LOG_WIDTH = 120


def get_console() -> Console:
    return Console(
        markup=False,
        highlight=False,
        emoji=False,
        soft_wrap=True,
        width=None if sys.stdout.isatty() else LOG_WIDTH,
        quiet=getattr(rank_zero_only, "rank", 0) != 0,  # Only Lightning sets `rank`.
    )


def print_lines(lines: list[tuple[str, str]]) -> None:
    """Print the (heading, text) pairs of `lines` in two columns, followed by an empty line."""
    console = get_console()
    for heading, text in lines:
        console.print(f"{heading:<11} {text}")
    console.print()


def print_table(cells: Sequence[Sequence[str]]) -> None:
    """Print `cells`, whose first row is the header."""
    header, *rows = cells
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*row)
    get_console().print(table)


def print_section(section: Section) -> None:
    get_console().print(section.title, style="bold")
    if section.text:
        get_console().print(section.text, soft_wrap=False)
    if section.table:
        print_table(section.table)


class ProgressBar:
    """A progress bar, or one line per `LOG_INTERVAL_SECONDS` if stdout is not a terminal."""

    def __init__(self, title: str) -> None:
        self.bar = progress.Progress(
            progress.TextColumn(title),
            progress.BarColumn(bar_width=20),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=get_console(),
            auto_refresh=False,  # A refresh thread would contend for the GIL.
            transient=True,
            disable=not get_console().is_terminal,
        )
        self.title, self.task_id = title, self.bar.add_task("", total=1.0)
        self.last_update_time = time.monotonic()
        self.bar.start()

    def update(self, fraction: float, text: str = "") -> None:
        interval = LOG_INTERVAL_SECONDS if self.bar.disable else REDRAW_INTERVAL_SECONDS
        if time.monotonic() - self.last_update_time < interval:
            return
        self.last_update_time = time.monotonic()
        self.bar.update(self.task_id, completed=fraction, description=text, refresh=True)
        if self.bar.disable:
            self.bar.console.print(f"{self.title} {fraction:4.0%}  {text}")

    def close(self) -> None:
        if not self.bar.disable:
            self.bar.stop()
