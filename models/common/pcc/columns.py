"""The columns of the table of ops, which the terminal and the page share."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from .report import OpReport


class Column(NamedTuple):
    title: str
    value: Callable[[OpReport], Any]
    number: str = ""  # a number's format; text has none
    least_width: int = 0  # of a terminal that has room for this column

    def text(self, op: OpReport) -> str:
        return format(self.value(op), self.number)


COLUMNS = (
    Column("Op", attrgetter("name")),
    Column("Kind", attrgetter("kind"), least_width=120),
    Column("Local PCC", attrgetter("local_pcc"), ".6f"),
    Column("Cumulative PCC", attrgetter("cumulative_pcc"), ".6f"),
    Column("Local error", attrgetter("local_error"), ".2%"),
    Column("Error share", lambda op: op.share or 0, ".1%"),
    Column("Emulated error", attrgetter("emulated_error"), ".2%", 180),
    Column("Cumulative error", attrgetter("cumulative_error"), ".2%", 180),
    Column("NaN", attrgetter("nans"), "d", 160),
    Column("Inf", attrgetter("infs"), "d", 160),
    Column("Shard, cores", attrgetter("placement"), least_width=100),
    Column("Formats", attrgetter("formats"), least_width=140),
    Column("Verdict", attrgetter("verdict.value")),
)
