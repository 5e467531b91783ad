"""The process that holds one open device. It answers each request with any number of items, then an end."""

import pickle
import signal
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch
import ttnn

from ..errors import DeviceError, TtportError
from ..lowering.program import Program
from ..targets import TARGETS
from . import probes
from .exchange import Trays, Whereabouts
from .opening import TRACE_BYTES, Opening
from .runner import Runner, reason


def open_device(opening: Opening) -> ttnn.MeshDevice:
    options: dict[str, Any] = {"num_command_queues": 2, "trace_region_size": TRACE_BYTES} if opening.traced else {}
    if opening.target.stand_in or opening.target.l1_bytes != TARGETS[opening.target.name].l1_bytes:
        options["worker_l1_size"] = opening.target.l1_bytes
    if opening.chips > 1:
        options["dispatch_core_config"] = ttnn.DispatchCoreConfig(ttnn.DispatchCoreType.ETH)
    return ttnn.open_mesh_device(ttnn.MeshShape(1, opening.chips), l1_small_size=0, **options)


class _Server:
    def __init__(self, whereabouts: int, inputs: int, outputs: int) -> None:
        self.whereabouts, self.descriptors = Whereabouts(whereabouts), (inputs, outputs)
        self.device: ttnn.MeshDevice | None = None
        self.runner: Any = None

    def open(self, opening: Opening) -> None:
        self.whereabouts.enter("opening")
        self.opening = opening
        try:
            self.device = open_device(opening)
        except RuntimeError as error:
            raise DeviceError(f"The {opening.backend} failed to open: {reason(error)}") from None

    def load(self, program: Program, trays: int) -> None:
        """Takes the place of any program before it."""
        assert self.device
        if self.runner:
            self.runner.close()
            self.device.clear_program_cache()  # which holds the index tables of ttnn's convs and pools
        self.inputs, self.outputs = map(Trays, self.descriptors, (program.inputs, program.outputs), (trays, trays))
        self.runner = Runner(self.device, program, self.opening.traced, self.whereabouts.enter, self.opening.guarded)

    def submit(self, count: int) -> None:
        self.runner.submit(self.inputs.take(count))

    def collect(self) -> None:
        self.outputs.put(self.runner.collect())

    def tap(self, feed: Any) -> Iterator[Any]:
        return self.runner.tap(feed)

    def probe(self, name: str, *arguments: Any) -> Iterator[Any]:
        yield getattr(probes, name)(self.runner, *arguments)

    def serve(self, connection: Connection) -> None:
        while True:
            method, arguments = pickle.loads(connection.recv_bytes())
            try:
                for item in getattr(self, method)(*arguments) or ():
                    connection.send_bytes(pickle.dumps(("item", item)))
            except TtportError as error:
                connection.send_bytes(pickle.dumps(("error", error)))
                return
            connection.send_bytes(pickle.dumps(("end", None)))


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hangs up instead, so that the device closes.
    torch.set_num_threads(1)
    socket, *memories = map(int, sys.argv[1:])
    server = _Server(*memories)
    try:
        server.serve(Connection(socket))
    except (EOFError, ConnectionError):
        pass
    finally:
        if server.device:
            ttnn.close_mesh_device(server.device)


if __name__ == "__main__":
    main()
