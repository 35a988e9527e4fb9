"""Rendering of `report.html`, the self-contained HTML report of a run."""

import math
from collections.abc import Sequence
from importlib.metadata import distribution
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from zoo.utils.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PLOTS_PER_ROW = 3
STAGES = {"train": "Training", "val": "Validation", "test": "Test"}


class Section(NamedTuple):
    title: str
    text: str = ""
    table: Sequence[Sequence[str]] = ()  # The header row, followed by the data rows.
    figure: "Figure | None" = None
    trajectory: dict[str, Any] | None = None  # A trajectory in chemiscope's dataset format.


def create_figure(panel_count: int) -> tuple["Figure", list["Axes"]]:
    from matplotlib.figure import Figure  # Slow to import.

    rows, columns = math.ceil(panel_count / PLOTS_PER_ROW), min(panel_count, PLOTS_PER_ROW)
    figure = Figure(figsize=(3.4 * columns, 2.8 * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(panel_count)]
    for axes in panels:
        axes.grid(alpha=0.3, which="both")
    return figure, panels


def _render_svg(figure: "Figure") -> Markup:
    buffer = StringIO()
    figure.savefig(buffer, format="svg")
    svg = buffer.getvalue()
    return Markup(svg[svg.index("<svg") :])


def _read_chemiscope_script() -> Markup:
    """Read chemiscope's JavaScript bundle without importing its package, which is slow."""
    script = distribution("chemiscope").locate_file("chemiscope/sphinx/static/chemiscope.min.js")
    return Markup(Path(str(script)).read_text(encoding="utf-8"))


def write_report(
    path: Path, sections: list[Section], summary: list[tuple[str, str]], title: str | None = None
) -> None:
    environment = Environment(loader=PackageLoader(__package__, ""), autoescape=True)
    page = environment.get_template("run.html").render(
        title=title or path.absolute().parent.name,
        sections=sections,
        summary=summary,
        render_svg=_render_svg,
        read_chemiscope_script=_read_chemiscope_script,
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="backslashreplace")
