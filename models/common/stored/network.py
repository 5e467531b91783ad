"""The file: safetensors, with the graph and the plan in its metadata. docs/porting.md describes the format."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..errors import InputError
from ..files import atomic
from ..graph.graph import Graph
from ..plans.plan import Plan, parse_plan, plan_text
from ..settings import PRESETS
from .graphs import graph_as_json, graph_from_json

FORMAT = 1
_MARK = "ttport_format"
_ROUNDED = "rounded"


class Stored(NamedTuple):
    name: str  # of the module's class
    graph: Graph  # as traced, in float32
    plan: Plan
    input_shapes: tuple[tuple[int, ...], ...]
    preset: str
    min_pcc: float
    emulates_sharding: bool  # the emulator rounds ttnn's sums as the plan shards them, rather than as is usual
    rounded: Mapping[str, Tensor]  # each conv's weight as the device is given it, which takes seconds to work out


def write_network(stored: Stored, path: Path) -> None:
    graph, tensors = graph_as_json(stored.graph)
    # Copies, since safetensors refuses tensors that share memory, as those of a layer that is called twice do.
    tensors = {name: x.detach().contiguous().clone() for name, x in tensors.items()}
    tensors |= {f"{name}:{_ROUNDED}": x.detach().bfloat16().contiguous() for name, x in stored.rounded.items()}
    facts = {key: getattr(stored, key) for key in ("name", "input_shapes", "preset", "min_pcc", "emulates_sharding")}
    metadata = {_MARK: str(FORMAT), "network": json.dumps(facts | {"graph": graph}), "plan": plan_text(stored.plan)}
    with atomic(path) as scratch:
        try:
            save_file(tensors, scratch, metadata)
        except SafetensorError as error:
            raise InputError(f"Cannot write {path}: {error}") from None


def read_network(path: Path) -> Stored:
    try:
        path.open("rb").close()  # safetensors' own errors do not say why a file cannot be opened.
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if _MARK not in metadata:
                raise InputError(f"{path} holds tensors, but no network. Give a file that `ported.save()` wrote.")
            if metadata[_MARK] != str(FORMAT):
                raise InputError(f"{path} is format {metadata[_MARK]}; this ttport reads format {FORMAT}.")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except SafetensorError:
        raise InputError(f"{path} is cut short, or is not a file that `ported.save()` wrote.") from None
    try:
        facts, suffix = json.loads(metadata["network"]), f":{_ROUNDED}"
        if facts["preset"] not in PRESETS:
            raise KeyError(facts["preset"])
        return Stored(
            name=str(facts["name"]),
            graph=graph_from_json(facts["graph"], tensors),
            plan=parse_plan(metadata["plan"], path),
            input_shapes=tuple(map(tuple, facts["input_shapes"])),
            preset=facts["preset"],
            min_pcc=float(facts["min_pcc"]),
            emulates_sharding=bool(facts["emulates_sharding"]),
            rounded={name.removesuffix(suffix): x for name, x in tensors.items() if name.endswith(suffix)},
        )
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or from a later ttport: {error!r}.") from None
