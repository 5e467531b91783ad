"""Random networks against torch, over three frames: some faults spare the first. On the simulator, in guard mode."""

import pytest
from matching import assert_matches_emulator
from random_networks import random_case
from ttport.common.device.client import Worker
from ttport.common.device.executor import DeviceExecutor


def pytest_generate_tests(metafunc):
    first, _, end = metafunc.config.getoption("--seeds").partition("..")
    metafunc.parametrize("seed", range(int(first), int(end)))


@pytest.fixture(scope="module")
def open_device():
    """Opening takes longer than a case does, so the cases share a worker for as long as it lives."""
    workers = []

    def executor(ported):
        if not workers or not workers[-1].close.alive:
            workers.append(Worker(ported.opening()))
        workers[-1].load(ported.program)
        return DeviceExecutor(ported.graph, workers[-1], 1)

    yield executor
    for worker in workers:
        worker.close()


def test_a_random_network_matches_torch(seed, program_backend, open_device):
    case = random_case(seed)
    print(list(case.frames[0].shape), case.network, case.network.reads)
    ported = case.port(program_backend, guard=program_backend == "simulator")
    print(case.overrides, ported.planning.plan().layers)
    executor = ported.executor if program_backend == "interpreter" else open_device(ported)
    if program_backend == "interpreter":
        assert_matches_emulator(ported, [case.frames[-1]])
    for frame in case.frames:
        (outputs,) = executor.stream([ported.graph.feed([frame])])
        case.check(frame, ported.graph.returned(outputs))
