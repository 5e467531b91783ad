"""A report as text."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .changes import changes
from .columns import COLUMNS
from .report import Report, Verdict

_STYLES = {Verdict.WRONG_KERNEL: "bold red", Verdict.LOST_PRECISION: "bold yellow", Verdict.INHERITED: "dim"}
_FILE_WIDTH = 240


def print_report(report: Report, against: Report | None = None) -> None:
    """The table of ops, what changed since `against`, and the verdict. A narrow terminal gets fewer columns."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _FILE_WIDTH
    columns = [column for column in COLUMNS if column.least_width <= console.width]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for column in columns:
        title = column.title.replace(" ", "\n")
        table.add_column(title, justify="right" if column.number else "left", overflow="fold")
    for op in report.ops:
        table.add_row(*(Text(column.text(op)) for column in columns), style=_STYLES.get(op.verdict))
    console.print(table)
    lines = []
    if against:
        found = [f"  {subject}: {what}" for subject, what in changes(against, report)]
        lines = ["", "Since the earlier report:", *(found or ["  nothing has changed"])]
    console.print("\n".join([*lines, ""]), soft_wrap=True)
    console.print(str(report), soft_wrap=True, style=None if report.passed else "bold red")
