"""All that the rest of ttport knows of a kernel."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from ..graph.graph import Evaluate
from ..graph.ops import Op
from ..hardware.targets import Target
from ..machine.jobs import Job, Options
from ..machine.machine import Machine
from ..machine.memory import Buffer
from ..plans.rows import Family, Row
from ..rewrites import Rewrite
from ..settings import Overrides

COMMON_KEYS = frozenset({"shard", "grid", "layout", "slices", "spill"})


class Case(NamedTuple):
    """A network for the self-test. Its numbers are so small and whole that bfloat16 holds every result exactly."""

    module: nn.Module
    frames: list[tuple[Tensor, ...]]  # two, since a fault can spare the first
    overrides: Overrides


def whole_numbers(generator: torch.Generator, low: int, high: int, *shape: int) -> Tensor:
    return torch.randint(low, high + 1, shape, generator=generator).float()


class Kernel(ABC):
    name: ClassVar[str]  # in messages
    ops: ClassVar[tuple[type[Op], ...]]  # that it takes
    family: ClassVar[Family | None] = None  # the value of a row's `kernel` that asks for it, if it has rivals
    stand_in: ClassVar[Family | None] = None  # what runs its layers if it fails on a card
    essential: ClassVar[bool] = True  # Without it or its stand-in, no network can run.

    # Its sums are float32 and its bias is whole, so no sharding changes its results.
    exact_sums: ClassVar[bool] = False
    # It sizes its blocks to the L1 that is free, and works through DRAM block by block, in one slice.
    sizes_its_blocks: ClassVar[bool] = False

    # Ops that it offers to run as one. The first come before `rewrites.SPLITTING`, and the others after.
    early_fusions: ClassVar[tuple[Rewrite, ...]] = ()
    late_fusions: ClassVar[tuple[Rewrite, ...]] = ()

    # For `ttport selftest`. ttnn's kernels have none.
    make_case: Callable[[torch.Generator], Case] | None = None

    def keys(self, op: Any) -> set[str]:
        """The keys of a row that mean something to it."""
        return set(COMMON_KEYS)

    def runs_on(self, target: Target) -> bool:
        return True

    def refusal(self, op: Any, row: Row, target: Target) -> str | None:
        """Why it cannot run this layer with these keys, in words that follow "cannot hold"."""
        return None

    def formats(self, op: Any) -> Row:
        """Default formats that come before the preset's."""
        return Row()

    def can_raise(self, op: Any, change: Row, target: Target) -> bool:
        """Whether a better number format is worth trying."""
        return True

    @abstractmethod
    def jobs(self, options: Options, slices: int) -> Iterable[Job]:
        """Every valid way to run a layer, less those that are plainly slower. With no slices, it stays in L1."""

    @abstractmethod
    def run(self, machine: Machine, job: Job) -> Buffer:
        """Fetch the inputs, allocate the result, `launch` the work with its buffers, and `emit` the instruction."""

    @abstractmethod
    def emulated(self, op: Any, row: Row, dtypes: Mapping[str, str]) -> Evaluate:
        """What it makes of the op's inputs. `dtypes` has every tensor's format; the row's own comes first."""
