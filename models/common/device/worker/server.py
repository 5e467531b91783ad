"""The process that holds one open device. It answers each request with any number of items, then an end."""

import pickle
import signal
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import ttnn

from ...errors import DeviceError, TtportError
from ...program.program import Program
from ...program.runner import Arrays, Runner
from . import probes
from .device import TtnnDevice, reason
from .exchange import Trays, Whereabouts, packed


class _Server:
    def __init__(self, whereabouts: int, inputs: int, outputs: int) -> None:
        self.whereabouts, self.descriptors = Whereabouts(whereabouts), (inputs, outputs)
        self.mesh: ttnn.MeshDevice | None = None
        self.runner: Any = None

    def open(self, backend: str, chips: int, options: dict[str, Any]) -> None:
        self.whereabouts.enter("opening")
        try:
            if chips > 1:
                options["dispatch_core_config"] = ttnn.DispatchCoreConfig(ttnn.DispatchCoreType.ETH)
            self.mesh = ttnn.open_mesh_device(ttnn.MeshShape(1, chips), l1_small_size=0, **options)
        except RuntimeError as error:
            raise DeviceError(f"The {backend} failed to open: {reason(error)}") from None

    def load(self, program: Program, trays: int, traced: bool, guarded: bool) -> None:
        """Takes the place of any program before it."""
        assert self.mesh
        if self.runner:
            self.runner.close()
            self.mesh.clear_program_cache()  # which holds the index tables of ttnn's convs and pools
        self.inputs = Trays(self.descriptors[0], program.inputs, trays, as_bits=True)
        self.outputs = Trays(self.descriptors[1], program.outputs, trays, as_bits=False)
        self.runner = Runner(TtnnDevice(self.mesh, guarded), program, traced, self.whereabouts.enter)

    def submit(self, count: int) -> None:
        self.runner.submit(self.inputs.take(count))

    def collect(self) -> None:
        self.outputs.put(self.runner.collect())

    def tap(self, feed: Arrays) -> Iterator[Any]:
        return self.runner.tap(feed)

    def probe(self, name: str, *arguments: Any) -> Iterator[Any]:
        yield getattr(probes, name)(self.runner, self.mesh, *arguments)

    def serve(self, connection: Connection) -> None:
        while True:
            method, arguments = pickle.loads(connection.recv_bytes())
            try:
                for item in getattr(self, method)(*arguments) or ():
                    connection.send_bytes(packed(("item", item)))
            except TtportError as error:
                connection.send_bytes(packed(("error", error)))
                return
            connection.send_bytes(packed(("end", None)))


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hangs up instead, so that the device closes.
    socket, *memories = map(int, sys.argv[1:])
    server = _Server(*memories)
    try:
        server.serve(Connection(socket))
    except (EOFError, ConnectionError):
        pass
    finally:
        if server.mesh:
            ttnn.close_mesh_device(server.mesh)
