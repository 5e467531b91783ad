"""A layer's kernel and number formats: the defaults, and the steps up from them."""

from collections.abc import Iterator

from ..errors import InputError
from ..graph.ops import Conv, Map, Op
from ..hardware.targets import Target
from ..plans.rows import Row
from .registry import kernel_for, kernel_of, keys_of

_DEFAULTS = {
    "accurate": Row(
        dtype="bfloat16", weights_dtype="bfloat8_b", fidelity="HiFi2", accumulate="packer", approximate=False
    ),
    "fast": Row(dtype="bfloat16", weights_dtype="bfloat8_b", fidelity="LoFi", accumulate="packer", approximate=True),
}
_WHOLE_INPUT = Row(input_dtype="bfloat16")
_EXACT = Row(fidelity="HiFi4")


def with_formats(op: Op, row: Row, preset: str, target: Target, suited: Row | None = None) -> Row:
    """`row` with every format key filled in: from `suited`, as far as the target has its formats, else the preset.

    Keys that mean nothing to the layer's kernel are left out.
    """
    if not target.accumulates:
        for key, valid in (("accumulate", ("none",)), ("dtype", ("bfloat16", "bfloat8_b"))):
            if getattr(row, key) not in (None, *valid):
                wanted = f"{key} = {getattr(row, key)}"
                raise InputError(f"{op.name}: the {target.name} has no {wanted}. Valid values: {', '.join(valid)}.")
    if row.dtype == "float32" and not isinstance(op, Conv | Map):
        raise InputError(f"{op.name}: pools have no dtype = float32. Valid values: bfloat16, bfloat8_b.")
    default = _DEFAULTS[preset] | (suited or Row()) | (_EXACT if isinstance(op, Conv) and op.copies else Row())
    own = Row(**{key: value for key, value in (suited or Row()).given().items() if key in keys_of(op)})
    kernel = kernel_for(op, own | row, target)
    default = _WHOLE_INPUT | default | Row(kernel=kernel.family) | kernel.formats(op)
    if not target.accumulates:
        default |= Row(accumulate="none", dtype="bfloat16" if default.dtype == "float32" else None)
    elif (row.dtype or default.dtype) == "float32":
        default |= Row(accumulate="fp32")
    if default.fidelity == "HiFi4":
        default |= Row(fidelity=target.best_fidelity(row.accumulate or default.accumulate))
    filled = default | row
    return filled.without(*(filled.given().keys() - kernel.keys(op)))


def upgrades(op: Op, row: Row, target: Target) -> Iterator[Row]:
    """The next better value of each format key of `row`, as far as the target and the layer's kernel have one."""
    if isinstance(op, Conv) and op.copies and row.dtype != "bfloat8_b":
        return
    widens = isinstance(op, Map) and target.accumulates
    better: dict[str, dict[object, object]] = {
        "weights_dtype": {"bfloat4_b": "bfloat8_b", "bfloat8_b": "bfloat16"},
        "input_dtype": {"bfloat8_b": "bfloat16"},
        "dtype": {"bfloat8_b": "bfloat16"} | ({"bfloat16": "float32"} if widens else {}),
        "accumulate": {"none": "packer", "packer": "fp32"} if target.accumulates else {},
        "fidelity": {"LoFi": "HiFi2", "HiFi2": target.best_fidelity("fp32")},
        "approximate": {True: False},
    }
    if row.fidelity == "HiFi4" and target.best_fidelity("fp32") != "HiFi4":
        better["accumulate"].pop("packer", None)
    for key, value in row.given().items():
        if value in better.get(key, ()):
            change = Row.model_validate({key: better[key][value]})
            if kernel_of(op, row).can_raise(op, change, target):
                yield change
