"""From a traced graph and the user's settings to a plan: a given one, a shipped one, a cached one or a new one."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Literal

from ..errors import InputError, nearest
from ..files import home
from ..graph.graph import Graph
from ..graph.ops import Op
from ..hardware.targets import TARGETS, Target
from ..kernels.formats import with_formats
from ..kernels.registry import able_kernels, kernel_of, keys_of, refusal
from ..machine.cost import rates_for
from ..notices import warn_once
from ..plans.plan import Plan, read_plan, write_plan
from ..plans.rows import Row
from ..settings import Overrides, Settings
from .fusing import FusionPrices
from .overrides import OverrideSet
from .rewriting import DEFAULT, OPTIONAL, rewritten
from .search import Choice, schedule

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Recipe:
    """What suits one model. Any network runs without."""

    rewrites: tuple[str, ...] = DEFAULT
    formats: Mapping[str, Overrides] = field(default_factory=dict)  # by preset
    plans: Path | None = None  # the folder of shipped plans
    name: str = ""
    # Whose weights: the plans are made for the published ones, and synthetic ones stand in for those.
    weights: Literal["own", "published", "synthetic"] = "own"

    def plan_file(self, target: str, shapes: Shapes, preset: str) -> Path | None:
        if not self.plans:
            return None
        images, _, height, width = shapes[0]
        batch = f"-batch{images}" if images > 1 else ""
        return self.plans / f"{self.name}-{target}-{height}x{width}{batch}-{preset}.toml"


class Planning:
    """`shapes` are the whole network's inputs; `is_part` says that `traced` is only one of its modules.

    Formats come from the preset, then the recipe, the plan and the overrides. A plan file keeps every row that no
    override touches. A shipped plan is the planner's own output, so with overrides it is planned anew.
    """

    def __init__(
        self,
        traced: Graph,
        shapes: Shapes,
        settings: Settings,
        target: Target,
        recipe: Recipe,
        modules: Collection[str] = (),
        is_part: bool = False,
        saved: Plan | None = None,
    ) -> None:
        """`saved` stands for the contents of `settings.plan`."""
        self.shapes, self.settings, self.target, self.is_part = shapes, settings, target, is_part
        self.overrides = OverrideSet(settings.overrides, modules)
        as_shipped = not settings.overrides and not settings.replan and target in TARGETS.values()
        shipped = recipe.plan_file(target.name, shapes, settings.preset)
        self.source = settings.plan or (shipped if as_shipped and shipped and shipped.is_file() else None)
        self.base = saved or (read_plan(self.source) if self.source else Plan())
        self.rewrites = recipe.rewrites if self.base.rewrites is None else self.base.rewrites
        self._suited = OverrideSet(recipe.formats.get(settings.preset, {}))
        self.traced = traced
        self._prices = FusionPrices(target, lambda op: self._row(op).without("spill"))
        self._check_header()
        self.graph = rewritten(traced, self.rewrites, self._allows, self._pays)
        self.rows = {op.name: self._row(op) for op in self.graph.layers}
        if not is_part:
            self._check_keys()
        risky = [
            name for name, row in self.rows.items() if row.fidelity == "HiFi4" != target.best_fidelity(row.accumulate)
        ]
        if risky:
            warn_once(
                f"You set HiFi4 for {risky[0]}, whose sums are float32. A Wormhole then gets a few values wrong "
                "(tt-metal issue 38306), so use HiFi3."
            )

    @cached_property
    def _unhindered(self) -> Graph:
        """The graph if no row or override kept a rewrite from happening."""
        return rewritten(self.traced, self.rewrites)

    def _row(self, op: Op) -> Row:
        return with_formats(op, self._given(op), self.settings.preset, self.target, self._suited.row(op))

    def _given(self, op: Op) -> Row:
        """The plan's row, less what no longer holds with the overrides, and then those."""
        planned, wanted = self.base.layers.get(op.name, Row()), self.overrides.row(op)
        # A row may be for an op of that name that a later fusion makes.
        planned = planned.without(*(planned.given().keys() - keys_of(op)))
        if wanted != wanted.formats() or wanted.kernel:
            planned = planned.formats()
        if planned.kernel:
            kernel = kernel_of(op, planned)
            changed = wanted.given() or kernel.name in self.target.failed
            cannot = changed and refusal(kernel, op, planned | wanted, self.target)
            if cannot or wanted.kernel not in (None, planned.kernel):
                planned = planned.formats().without("kernel", "accumulate")
            elif kernel.sizes_its_blocks and (changed or self.is_part):
                planned = planned.without("act_block_h")  # It was for the L1 that was free then.
        return (planned.without("spill") if self.is_part else planned) | wanted

    def users_row(self, op: Op) -> Row:
        """The keys that the user set, in a plan file or as overrides. A shipped plan's are not theirs."""
        return self._given(op) if self.settings.plan else self.overrides.row(op)

    def change_formats(self, changes: Mapping[str, Row]) -> None:
        """A shipped plan's sharding was for the old formats, so it is searched anew."""
        self.rows = {
            op.name: self.rows[op.name].formats() | self.users_row(op) | changes.get(op.name, Row())
            for op in self.graph.layers
        }

    def _allows(self, op: Op) -> bool:
        if getattr(op, "fused", False):
            # A row that the plan has for a layer by itself keeps that layer apart.
            if any(name in self.base.layers and name not in self._unhindered for name in op.covers):
                return False
            if not able_kernels(op, self._suited.row(op) | self._given(op), self.target):
                return False
        return self.overrides.agree(op)

    def _pays(self, graph: Graph, last: Op, fused: Op) -> bool:
        """A plan's rows keep their layers apart. One that the planner wrote has a row for every layer that is."""
        absorbed = {last.name, *last.inputs} - {fused.name, *fused.inputs}
        if absorbed & self.base.layers.keys():
            return False
        decided = self.base.rewrites is not None or fused.name in self.base.layers
        return decided or self._prices.pays(graph, last, fused)

    def _check_header(self) -> None:
        for name in set(self.rewrites) - set(OPTIONAL):
            raise InputError(f"{self.source}: unknown rewrite '{name}'.{nearest(name, OPTIONAL)}")
        if self.base.target not in (None, self.target.name):
            raise InputError(f"{self.source} is a plan for the {self.base.target}, not the {self.target.name}.")
        if self.base.inputs not in (None, self.shapes):
            made, given = ([list(shape) for shape in shapes or ()] for shapes in (self.base.inputs, self.shapes))
            raise InputError(f"{self.source} is a plan for inputs of {made}, not {given}. Give its --size and --batch.")

    def _check_keys(self) -> None:
        for reason in self.overrides.idle(self.graph.layers, self.rows):
            raise InputError(reason)
        own = {op.name: op for op in self.graph.layers}
        for name, row in self.base.layers.items():
            if name in own and row.given().keys() <= keys_of(own[name]):
                op = own[name]
                if row.kernel and (unused := row.given().keys() - kernel_of(op, row).keys(op)):
                    raise InputError(f"{self.source}: layer '{name}' has no '{min(unused)}' on kernel = {row.kernel}.")
                continue
            # An override can keep a rewrite from happening, and the plan's rows for that rewrite's ops then lapse.
            known = own | {op.name: op for op in self._unhindered.layers}
            if name not in known and name not in self.traced:
                raise InputError(f"{self.source}: there is no layer '{name}'.{nearest(name, known)}")
            if name not in known:
                merged = next((op.name for op in known.values() if name in op.covers), "another layer")
                raise InputError(f"{self.source}: '{name}' runs as part of {merged}, so it takes no row.")
            for key in sorted(row.given().keys() - keys_of(known[name])):
                valid = ", ".join(sorted(keys_of(known[name])))
                raise InputError(f"{self.source}: layer '{name}' has no '{key}'. Its keys: {valid}.")

    @property
    def asks_for_sharding(self) -> bool:
        """Whether the user chose what only the search can approve or refuse."""
        return bool(self.settings.plan) or any(row != row.formats() for _, row in self.overrides.rows)

    def _cache_file(self) -> Path:
        ops = [(op.name, op.inputs, op.form()) for op in self.graph.ops]
        digest = sha256(repr((ops, self.graph.outputs, self.rows, self.target, rates_for(self.target.arch))).encode())
        common = Path(__file__).parents[1]
        for pattern in ("planner/*.py", "machine/*.py", "kernels/**/*.py"):
            for path in sorted(common.glob(pattern)):
                digest.update(path.read_bytes())
        return home() / "plans" / f"{digest.hexdigest()[:24]}.toml"

    @cached_property
    def choices(self) -> tuple[Choice, ...]:
        choices = self._scheduled()
        if not self.is_part:
            self.overrides.check_effects(self.graph.layers, {choice.job.op.name: choice.effect for choice in choices})
        return choices

    def _scheduled(self) -> tuple[Choice, ...]:
        if self.settings.replan or all(row.slices is not None for row in self.rows.values()):
            return schedule(self.graph, self.rows, self.target)
        cached = self._cache_file()
        with suppress(InputError, KeyError):
            return schedule(self.graph, read_plan(cached).layers, self.target)
        choices = schedule(self.graph, self.rows, self.target)
        with suppress(InputError):  # A cache that cannot be written only costs time.
            write_plan(self.plan_of(choices), cached)
        return choices

    def plan_of(self, choices: tuple[Choice, ...]) -> Plan:
        layers = {choice.job.op.name: self.rows[choice.job.op.name] | choice.row for choice in choices}
        return Plan(target=self.target.name, inputs=self.shapes, rewrites=self.rewrites, layers=layers)

    def plan(self, sharded: bool = True) -> Plan:
        """Without `sharded` no search runs, and rows that nothing filled in have formats only."""
        return self.plan_of(self.choices) if sharded else self.plan_of(()).model_copy(update={"layers": self.rows})
