import copy
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def planted():
    """Gives `ported` on a device whose kernel for one op is wrong. `fault` changes a copy of that op's result."""

    def plant(ported, name, fault):
        emulator = ported.executor

        def evaluate(op, *inputs):
            result = emulator.evaluate(op, *inputs)
            return fault(result.clone()) if op.name == name else result

        faulty = copy.copy(ported)
        faulty.executor = SimpleNamespace(tap=lambda feed: ported.graph.walk(emulator.uploaded(feed), evaluate))
        return faulty

    return plant
