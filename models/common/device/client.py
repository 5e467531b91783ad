"""A worker process, seen from its parent. ttnn reads its environment once, and a hang or abort takes Python with it."""

import os
import pickle
import re
import subprocess
import sys
import time
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import numpy as np

from .. import toolchain
from ..errors import DeviceError, InputError
from ..notices import warn_once
from ..program.program import Program
from ..program.runner import Arrays
from .opening import Opening
from .worker.exchange import Trays, Whereabouts, packed

DEPTH = 2  # submissions that may be under way

# Seconds that one step may take, compiling included.
_PATIENCE = {"card": 120.0, "mock": 300.0, "simulator": 900.0}
_CLOSING = 15.0
_MPI_TRACE = re.compile(r"\[\S+:\d+\] ")  # On a signal, ttnn's Open MPI prints a stack, and "End of error message".


def _patience(backend: str) -> float:
    try:
        return float(os.environ.get("TTPORT_TIMEOUT") or _PATIENCE[backend])
    except ValueError:
        raise InputError("TTPORT_TIMEOUT must be a number of seconds.") from None


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        process.wait(_CLOSING)
    except subprocess.TimeoutExpired:
        pass
    finally:
        process.kill()
        process.wait()


class Worker:
    """Starts opening the device at once, so that the caller can plan meanwhile."""

    def __init__(self, opening: Opening) -> None:
        self.opening, self.patience = opening, _patience(opening.backend)
        variables, python = {**os.environ, **opening.environment()}, toolchain.ttnn_python()
        if python == Path(sys.executable):  # Then ttnn may be where only this process's path leads.
            variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        if mismatch := toolchain.sfpi_mismatch():
            warn_once(mismatch)
        stack = ExitStack()
        self.close = weakref.finalize(self, stack.close)
        folder = stack.enter_context(TemporaryDirectory(prefix="ttport-"))
        self._log = Path(folder, "worker.log")
        # Files that both sides map, for the whereabouts, inputs and outputs. Portable Pythons lack `os.memfd_create`.
        self._memories = [stack.enter_context(TemporaryFile()).fileno() for _ in range(3)]  # noqa: SIM115
        self._whereabouts = Whereabouts(self._memories[0])
        self._connection, theirs = Pipe()
        descriptors = [theirs.fileno(), *self._memories]
        with theirs, self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [str(python), Path(__file__).with_name("worker") / "start.py", *map(str, descriptors)],
                env={"TT_METAL_LOGS_PATH": folder} | {key: text for key, text in variables.items() if text is not None},
                cwd=folder,
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        stack.callback(_stop, self.process)
        stack.callback(self._connection.close)
        self._unanswered = 0
        self.last_words = ""  # all that the process printed, once it has hung or aborted
        self._send("open", opening.backend, opening.chips, opening.options())

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, method: str, *arguments: Any) -> None:
        if not self.close.alive:
            raise DeviceError(f"The {self.opening.backend} is closed.")
        self._unanswered += 1
        with suppress(ConnectionError):  # The answer says why.
            self._connection.send_bytes(packed((method, arguments)))

    def _failure(self, what: str) -> DeviceError:
        layer = self._whereabouts.layer.strip("\0") or "start-up"
        self.process.kill()
        lines = [line.strip() for line in self._log.read_text(errors="replace").splitlines() if line.strip()]
        own = [line for line in lines if not _MPI_TRACE.match(line)]
        telling = [line for line in own if "error" in line.lower()] or own
        self.last_words = "\n".join(lines)
        self.close()
        return DeviceError(f"The {self.opening.backend} {what} at {layer}.{f' {telling[-1][:400]}' if telling else ''}")

    def _receive(self) -> tuple[str, Any]:
        mark, since = self._whereabouts.mark, time.monotonic()
        while not self._connection.poll(min(1, self.patience)):
            if mark != self._whereabouts.mark:
                mark, since = self._whereabouts.mark, time.monotonic()
            elif time.monotonic() - since > self.patience:
                raise self._failure(f"hung for {self.patience:g} s (TTPORT_TIMEOUT sets this limit)")
        try:
            kind, value = pickle.loads(self._connection.recv_bytes())
        except (EOFError, ConnectionError):
            raise self._failure("aborted") from None
        if kind == "error":
            self.close()
            raise value
        self._unanswered -= kind == "end"
        return kind, value

    def _ask(self, method: str, *arguments: Any) -> Iterator[Any]:
        """The items of this request's answer. What is left of earlier answers is dropped."""
        while self._unanswered and self.close.alive:
            self._receive()
        self._send(method, *arguments)
        while (answer := self._receive())[0] == "item":
            yield answer[1]

    def load(self, program: Program) -> None:
        trays = (DEPTH + 1) * self.opening.chips
        self._inputs = Trays(self._memories[1], program.inputs, trays, as_bits=True)
        self._outputs = Trays(self._memories[2], program.outputs, trays, as_bits=False)
        self.program = program
        deque(self._ask("load", program.as_calls(), trays, self.opening.traced, self.opening.guarded), 0)

    def submit(self, feeds: Sequence[Arrays]) -> None:
        self._inputs.put(feeds)
        self._send("submit", len(feeds))

    def collect(self) -> list[Arrays]:
        deque(self._ask("collect"), 0)
        return [{name: x.copy() for name, x in tray.items()} for tray in self._outputs.take(self.opening.chips)]

    def tap(self, feed: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        return self._ask("tap", dict(feed))

    def probe(self, name: str, *arguments: Any) -> Any:
        """The result of a function of `worker/probes.py`."""
        (result,) = self._ask("probe", name, *arguments)
        return result
