import threading
from itertools import count, islice

import pytest
import torch
from ttport.common.frames import run_batched


class Doubler:
    """Takes each input before it gives the previous output, as a pipelined device does."""

    def __init__(self, batch):
        self.batch = batch

    def stream(self, frames):
        outputs = []
        for (x,) in frames:
            assert 0 < len(x) <= self.batch
            outputs.append((x * 2, {"same": x}))
            yield from (outputs.pop(0) for _ in outputs[1:])
        yield from outputs


def numbered(numbers):
    return ((n, torch.full((1, 2, 2), n)) for n in numbers)


def readers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("ttport-reader")]


@pytest.mark.parametrize(("frames", "batch"), [(0, 2), (1, 4), (7, 3), (6, 3), (5, 1)])
def test_each_tag_gets_its_own_output(frames, batch):
    results = list(run_batched(Doubler(batch), numbered(range(frames)), batch))
    assert [tag for tag, _ in results] == list(range(frames))
    for tag, (doubled, rest) in results:
        assert torch.equal(doubled, torch.full((1, 2, 2), 2 * tag)) and rest["same"].shape == (1, 2, 2)


def test_reading_stays_close_and_stops_when_the_caller_does():
    numbers = count()
    results = run_batched(Doubler(2), numbered(numbers), 2)
    assert len(list(islice(results, 10))) == 10
    assert readers()
    results.close()
    assert not readers()
    assert next(numbers) <= 10 + 3 * 2


def test_a_readers_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(run_batched(Doubler(1), numbered(1 // n for n in (2, 1, 0)), 1))
    assert not readers()
