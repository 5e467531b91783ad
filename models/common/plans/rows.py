"""One layer's choices. A key that is `None` is left to the defaults or the planner."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Shard = Literal["height", "width", "block", "interleaved"]
Dtype = Literal["float32", "bfloat16", "bfloat8_b"]
WeightsDtype = Literal["bfloat16", "bfloat8_b", "bfloat4_b"]
Fidelity = Literal["LoFi", "HiFi2", "HiFi3", "HiFi4"]
Accumulate = Literal["none", "packer", "fp32"]
Family = Literal["direct", "ttnn"]
Layout = Literal["tile", "row_major"]
Grid = Annotated[str, BeforeValidator(lambda grid: str(grid).lower()), Field(pattern=r"^[1-9]\d*(x[1-9]\d*)?$")]

FORMAT_KEYS = ("kernel", "dtype", "input_dtype", "weights_dtype", "fidelity", "accumulate", "approximate")


class Row(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    shard: Shard | None = None
    grid: Grid | None = None  # a number of cores, or ROWSxCOLUMNS
    layout: Layout | None = None  # of the output
    act_block_h: Annotated[int, Field(gt=0)] | None = None  # output pixels that a core computes at a time
    fold: Annotated[int, Field(gt=0)] | None = None  # neighbouring pixels that are computed as one
    double_buffer: bool | None = None
    slices: Annotated[int, Field(ge=0)] | None = None  # 0 stays in L1; more run from DRAM to DRAM in that many parts
    spill: Annotated[int, Field(ge=0)] | None = None  # waiting tensors that go to DRAM before this layer

    kernel: Family | None = None  # ttport's own conv or max pool, or ttnn's
    dtype: Dtype | None = None  # of the output
    input_dtype: Literal["bfloat16", "bfloat8_b"] | None = None  # in which the direct conv multiplies its input
    weights_dtype: WeightsDtype | None = None
    fidelity: Fidelity | None = None
    accumulate: Accumulate | None = None  # fp32 includes the packer's accumulation
    approximate: bool | None = None  # the quick Mish

    def given(self) -> dict[str, Any]:
        return {key: value for key, value in self.__dict__.items() if value is not None}

    def formats(self) -> "Row":
        return Row.model_construct(**{key: getattr(self, key) for key in FORMAT_KEYS})

    def without(self, *keys: str) -> "Row":
        return self.model_copy(update=dict.fromkeys(keys))

    def changes(self, before: "Row") -> "Row":
        return Row.model_construct(**dict(pair for pair in self.given().items() if pair not in before.given().items()))

    def words(self) -> list[str]:
        """Each key as `--set` takes it."""
        return [
            f"{key}={str(value).lower() if isinstance(value, bool) else value}" for key, value in self.given().items()
        ]

    def __or__(self, other: "Row") -> "Row":
        return self.model_copy(update=other.given())


def from_format_1(keys: dict[str, Any]) -> dict[str, Any]:
    """In format 1 of plans and reports, `act_block_h` asked for ttnn's conv, and counted a fold's pixels as one.

    The direct conv's input was always bfloat16.
    """
    if keys.get("kernel") == "direct":
        return {"input_dtype": "bfloat16", **keys}
    if "act_block_h" not in keys:
        return keys
    return {"kernel": "ttnn", **keys, "act_block_h": keys["act_block_h"] * keys.get("fold", 1)}
