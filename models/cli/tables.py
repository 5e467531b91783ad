"""Tables on the terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_WIDE = 160  # columns, where the output is no terminal


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]], words: int = 1) -> None:
    """The first `words` columns are text, and the rest numbers."""
    columns = (
        Column(text, justify="left" if n < words else "right", overflow="fold") for n, text in enumerate(headings)
    )
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    Console(width=None if Console().is_terminal else _WIDE).print(table)
