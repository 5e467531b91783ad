"""One op of a network as a standalone test."""

import textwrap
from dataclasses import replace
from pathlib import Path

from ..errors import InputError, nearest
from ..graph.ops import Input, Op
from ..kernels.registry import MOVERS
from ..machine.machine import Machine
from ..machine.placement import DRAM, Placement
from ..pcc.verdict import PRECISION_FLOOR
from ..planner.lower import Lowering
from ..program.program import Program
from ..subject import Subject
from .listing import identifier
from .script import write_script

_MIN_PCC = 0.999


class _Alone(Lowering):
    """Lowers one op, whose inputs first move to where `network` holds them."""

    def __init__(self, op: Op, network: Machine) -> None:
        self.held_as = {name: network.held(name).placement for name in op.inputs}
        self._network = network
        sources = (
            Input(name=name, shape=network.graph[name].shape, position=position)
            for position, name in enumerate(self.held_as)
        )
        graph = replace(network.graph, ops=(*sources, op), outputs=(op.name,))
        super().__init__(graph, network.rows, network.target)
        self.dtypes = network.dtypes
        for name, placement in self.held_as.items():
            if placement.grid != DRAM:
                self.builder.layer = f"{name}, placed as in the network"
                pixels = range(graph[name].shape.pixels)
                self.live[name] = self.fetch(name, pixels, placement, placement.layout, placement.dtype)

    def _given_placement(self, op: Op) -> Placement:
        held = self.held_as[op.name]
        return held if held.grid == DRAM else self._network.dram_placement(op.name, held.dtype)


def _lower_alone(ported: Subject, name: str) -> tuple[Program, list[str]]:
    """The program of one op, and a description of it and of its inputs."""
    graph, rows = ported.graph, ported.planning.plan().layers
    network, choices = Machine(graph, rows, ported.target, MOVERS), iter(ported.planning.choices)
    while (choice := next(choices)).job.op.name != name:
        network.run(choice.job, choice.spill, choice.prefetch)
    op = choice.job.op
    lowering = _Alone(op, network)
    lowering.run(choice.job)
    keys = ", ".join(f"{key}={value}" for key, value in rows[name].without("spill").given().items())
    facts = [f"makes {list(op.shape)}", *textwrap.wrap(f"with {keys}", 112)]
    for source, held in lowering.held_as.items():
        where = "in DRAM" if held.grid == DRAM else f"{held.grid.scheme}-sharded on {held.grid.label} cores"
        facts.append(f"from {source} {list(graph[source].shape)}: {held.dtype}, {held.layout}, {where}")
    return lowering.finish(0), facts


def write_reproduction(ported: Subject, op_name: str, out_dir: Path) -> Path:
    """A pytest file that runs one op as the network does, on what the op is given for the example inputs."""
    graph = ported.graph
    if op_name not in (layers := [op.name for op in graph.layers]):
        raise InputError(f"The device computes no op '{op_name}'.{nearest(op_name, layers)}")
    op = graph[op_name]
    program, facts = _lower_alone(ported, op_name)
    tapped = ported.executor.tap(graph.feed(ported.example_inputs))
    inputs = {source.name: x.clone() for source, x in tapped if source.name in op.inputs}
    return write_script(
        "test",
        out_dir / f"test_{identifier(op_name) or 'op'}.py",
        program,
        ported.target,
        inputs,
        {op_name: op.run(*(inputs[name].clone() for name in op.inputs))},
        op=op,
        facts=facts,
        backend=ported.backend,
        device_id=ported.device_ids[0],
        min_pcc=_MIN_PCC,
        max_error=PRECISION_FLOOR,
    )
