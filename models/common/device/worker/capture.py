"""ttnn's own record of the programs that it launches and the buffers that it allocates."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ttnn


@contextmanager
def captured() -> Iterator[list[dict[str, Any]]]:
    """The list is filled when the block ends."""
    nodes: list[dict[str, Any]] = []
    ttnn.graph.begin_graph_capture(ttnn.graph.RunMode.NORMAL)
    ttnn.graph.disable_python_io_recording()  # which would import torch
    try:
        yield nodes
    finally:
        nodes += ttnn.graph.end_graph_capture()
