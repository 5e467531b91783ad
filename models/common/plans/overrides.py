"""Overrides: keys that the user sets on the layers that match a glob."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from ..errors import InputError, nearest
from ..graph.ops import Op
from ..settings import Overrides
from .plan import parse_row
from .rows import Row, keys_of


class OverrideSet:
    """`modules` are the paths of the network's modules."""

    def __init__(self, overrides: Overrides, modules: Collection[str] = ()) -> None:
        pairs = overrides.items() if isinstance(overrides, Mapping) else overrides
        self.rows = [(glob, parse_row(keys, f"Override '{glob}'")) for glob, keys in pairs]
        self._modules = modules

    def _names(self, layer: str) -> set[str]:
        """A module's own name stands for every call of it: `conv` for `conv@2` too. `conv@1` is the first alone."""
        called = re.fullmatch(r"([^@]*)@\d+(.*)", layer)
        if called and called[1] in self._modules:
            return {layer, called[1] + called[2]}
        return {layer, f"{layer}@1"} if layer in self._modules else {layer}

    def _matches(self, layer: str, glob: str) -> bool:
        """A module's name stands for all the layers in it."""
        # `conv@*` is the later calls.
        names = (name for name in self._names(layer) if not name.endswith("@1") or glob.endswith("@1"))
        return any(fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}.*") for name in names)

    def _keys(self, layers: Sequence[str]) -> dict[str, object]:
        """Later globs win."""
        rows = (row for glob, row in self.rows if any(self._matches(layer, glob) for layer in layers))
        return {key: value for row in rows for key, value in row.given().items()}

    def row(self, op: Op) -> Row:
        return Row.model_validate({key: value for key, value in self._keys(op.layers).items() if key in keys_of(op)})

    def agree(self, op: Op) -> bool:
        """Whether the layers that `op` covers may run as one: no two of them are given different values."""
        per_layer = [self._keys([layer]) for layer in op.layers]
        return all(len({keys[key] for keys in per_layer if key in keys}) <= 1 for key in keys_of(op))

    def _matched(self, glob: str, ops: Sequence[Op]) -> list[Op]:
        return [op for op in ops if any(self._matches(layer, glob) for layer in op.layers)]

    def idle(self, ops: Sequence[Op]) -> Iterator[str]:
        """Why each override that would change nothing in `ops` would not."""
        for glob, row in self.rows:
            if not (matched := self._matched(glob, ops)):
                yield f"No layer matches '{glob}'.{nearest(glob, (name for op in ops for name in op.layers))}"
                continue
            valid = sorted(set().union(*map(keys_of, matched)))
            if not row.given():
                yield f"Override '{glob}' sets no key. Its layers' keys: {', '.join(valid)}."
            for key in sorted(row.given().keys() - valid):
                yield f"No layer that matches '{glob}' has '{key}'. Their keys: {', '.join(valid)}."

    def check_effects(self, ops: Sequence[Op], effects: Mapping[str, Row]) -> None:
        """Refuse a count that none of its layers can make use of. `effects` has each layer's real ones."""
        for glob, row in self.rows:
            for key in ("spill", "slices"):
                wanted = getattr(row, key)
                own = [op for op in self._matched(glob, ops) if getattr(self.row(op), key) == wanted]
                if wanted and own and wanted > (most := max(getattr(effects[op.name], key) for op in own)):
                    raise InputError(
                        f"Override '{glob}': {key} = {wanted} cannot hold. Its layers take {most} at most."
                    )
