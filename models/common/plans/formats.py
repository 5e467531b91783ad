"""Number formats: the defaults, and the format that every tensor ends up in."""

import math
from collections.abc import Iterator, Mapping

from ..errors import InputError
from ..graph.graph import Graph
from ..graph.ops import Constant, Conv, Input, Map, Move, Op
from ..targets import Target
from .rows import Dtype, Kernel, Row, keys_of

_DEFAULTS = {
    "accurate": Row(
        dtype="bfloat16", weights_dtype="bfloat8_b", fidelity="HiFi2", accumulate="packer", approximate=False
    ),
    "fast": Row(dtype="bfloat16", weights_dtype="bfloat8_b", fidelity="LoFi", accumulate="packer", approximate=True),
}
_EXACT = Row(fidelity="HiFi4")
_LONGEST_SUM = 4096


# What the direct conv allows of the keys that it cannot take in full.
_DIRECT = {
    "dtype": ("bfloat16",),
    "weights_dtype": ("bfloat8_b", "bfloat16"),
    "accumulate": ("fp32",),
    "layout": ("row_major",),
    "slices": (0, 1),
    **dict.fromkeys(("act_block_h", "fold", "double_buffer"), ()),
}
_MOST_TAPS = 121


def _weight_bytes(op: Conv, dtype: str | None, outputs: int) -> int:
    return op.weight.shape[1] * op.groups * math.prod(op.kernel) * outputs * (2 if dtype == "bfloat16" else 1)


def not_direct(op: Conv, row: Row, target: Target) -> str | None:
    """Why the direct conv cannot run this layer with these keys."""
    if not target.has_direct_conv:
        return "where it failed `ttport selftest`" if target.conv_failed else f"on the {target.name}"
    for key, value in row.given().items():
        if value not in _DIRECT.get(key, (value,)):
            return f"with {key} = {value}"
    channels, taps = op.weight.shape[1] * op.groups, math.prod(op.kernel)
    columns = (
        1 if row.shard == "height" else int(str(row.grid).split("x")[1]) if "x" in (row.grid or "") else target.columns
    )
    weight_bytes = _weight_bytes(op, row.weights_dtype, 32 * math.ceil(op.shape.c / 32 / columns))
    # A core holds all of its weights at once. One that is asked for by name may try to.
    if (weight_bytes > target.l1_bytes * 0.45 and not row.kernel) or taps > _MOST_TAPS:
        return "for so large a weight"
    odd = op.stride[1] > 1 and op.stride[1] % 2
    return "for this stride" if (odd and (channels <= 8 or op.fused)) or channels * op.stride[1] > 16_000 else None


def kernel_for(op: Conv, row: Row, target: Target) -> Kernel:
    reason = not_direct(op, row, target)
    if reason and row.kernel == "direct":
        raise InputError(f"{op.name}: kernel = direct cannot hold {reason}. Valid values: ttnn.")
    # Only ttnn's conv can write pixels of less than a tile's width, which it does by folding them.
    narrow = op.shape.c <= 16 and not op.fused
    return row.kernel or ("ttnn" if reason or narrow else "direct")


def with_formats(op: Op, row: Row, preset: str, target: Target, suited: Row | None = None) -> Row:
    """`row` with every format key filled in: from `suited`, as far as the target has its formats, else the preset."""
    if not target.accumulates:
        for key, valid in (("accumulate", ("none",)), ("dtype", ("bfloat16", "bfloat8_b"))):
            if getattr(row, key) not in (None, *valid):
                wanted = f"{key} = {getattr(row, key)}"
                raise InputError(f"{op.name}: the {target.name} has no {wanted}. Valid values: {', '.join(valid)}.")
    if row.dtype == "float32" and not isinstance(op, Conv | Map):
        raise InputError(f"{op.name}: pools have no dtype = float32. Valid values: bfloat16, bfloat8_b.")
    default = _DEFAULTS[preset] | (suited or Row()) | (_EXACT if isinstance(op, Conv) and op.copies else Row())
    if isinstance(op, Conv):
        kernel = kernel_for(op, (suited or Row()) | row, target)
        # With few output channels one core sums a whole window, and so long a sum in bfloat16 is 3% off.
        long_sum = op.weight[0].numel() > _LONGEST_SUM and op.shape.c <= 64
        default |= Row(kernel=kernel, accumulate="fp32" if kernel == "direct" or long_sum else None)
    if not target.accumulates:
        default |= Row(accumulate="none", dtype="bfloat16" if default.dtype == "float32" else None)
    elif (row.dtype or default.dtype) == "float32":
        default |= Row(accumulate="fp32")
    if default.fidelity == "HiFi4":
        default |= Row(fidelity=target.best_fidelity(row.accumulate or default.accumulate))
    return Row(**{key: value for key, value in default.given().items() if key in keys_of(op)}) | row


def upgrades(op: Op, row: Row, target: Target) -> Iterator[Row]:
    """The next better value of each format key of `row`, as far as the target and the layer's kernel have one."""
    if isinstance(op, Conv) and op.copies and row.dtype != "bfloat8_b":
        return
    widens = isinstance(op, Map) and target.accumulates
    better: dict[str, dict[object, object]] = {
        "weights_dtype": {"bfloat4_b": "bfloat8_b", "bfloat8_b": "bfloat16"},
        "dtype": {"bfloat8_b": "bfloat16"} | ({"bfloat16": "float32"} if widens else {}),
        "accumulate": {"none": "packer", "packer": "fp32"} if target.accumulates else {},
        "fidelity": {"LoFi": "HiFi2", "HiFi2": target.best_fidelity("fp32")},
        "approximate": {True: False},
    }
    if row.fidelity == "HiFi4" and target.best_fidelity("fp32") != "HiFi4":
        better["accumulate"].pop("packer", None)
    if isinstance(op, Conv) and row.kernel == "direct" and _weight_bytes(op, "bfloat16", 32) > target.l1_bytes * 0.6:
        del better["weights_dtype"]  # No sharding leaves a core less than one tile of output channels.
    for key, value in row.given().items():
        if value in better.get(key, ()):
            yield Row.model_validate({key: better[key][value]})


def tensor_dtypes(graph: Graph, rows: Mapping[str, Row]) -> dict[str, Dtype]:
    """Inputs and constants are float32 only for float32 element-wise ops; a move's result is float32 only if all
    that it moves is, and bfloat16 holds any bfloat8_b value exactly."""
    dtypes: dict[str, Dtype] = {}
    for op in graph.ops:
        if isinstance(op, Input | Constant):
            users = graph.users[op.name]
            wide = bool(users) and all(isinstance(user, Map) and rows[user.name].dtype == "float32" for user in users)
        elif isinstance(op, Move):
            wide = all(dtypes[name] == "float32" for name in op.inputs)
        else:
            dtypes[op.name] = rows[op.name].dtype or "bfloat16"
            continue
        dtypes[op.name] = "float32" if wide else "bfloat16"
    return dtypes
