"""Overrides: keys that the user sets on the layers that match a glob."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from ..errors import InputError, nearest
from ..graph.ops import Op
from ..settings import Overrides
from .plan import parse_row
from .rows import Row, keys_of


def _matches(layer: str, glob: str) -> bool:
    """A module's name stands for all the layers in it."""
    return fnmatchcase(layer, glob) or fnmatchcase(layer, f"{glob}.*")


class OverrideSet:
    def __init__(self, overrides: Overrides) -> None:
        self.rows = {glob: parse_row(keys, f"Override '{glob}'") for glob, keys in overrides.items()}

    def row(self, op: Op) -> Row:
        """Later globs win."""
        keys = {}
        for glob, row in self.rows.items():
            if any(_matches(layer, glob) for layer in op.layers):
                keys.update(row.given())
        return Row(**{key: value for key, value in keys.items() if key in keys_of(op)})

    def agree(self, op: Op) -> bool:
        """Whether the layers that `op` covers may run as one: no two of them are given different values."""
        per_layer = [
            {
                key: value
                for glob, row in self.rows.items()
                if _matches(layer, glob)
                for key, value in row.given().items()
            }
            for layer in op.layers
        ]
        return all(len({keys[key] for keys in per_layer if key in keys}) <= 1 for key in keys_of(op))

    def check(self, ops: Iterable[Op]) -> None:
        """Refuse an override that would change nothing."""
        ops = list(ops)
        for glob, row in self.rows.items():
            matched = [op for op in ops if any(_matches(layer, glob) for layer in op.layers)]
            if not matched:
                raise InputError(
                    f"No layer matches '{glob}'.{nearest(glob, (name for op in ops for name in op.layers))}"
                )
            valid = set().union(*map(keys_of, matched))
            for key in row.given().keys() - valid:
                raise InputError(f"No layer that matches '{glob}' has '{key}'. Their keys: {', '.join(sorted(valid))}.")
