"""Plans seeded random sizes and batches, and runs each plan once. See docs/benchmarks.md.

python tools/sweep.py MODEL [--target T]
python tools/sweep.py MODEL --backend simulator --longest-side 256 --count 4
"""

import random
import time

import typer
from ttport.cli import options
from ttport.cli.networks import load_network, shape_only
from ttport.common.bench.benchmark import benchmark
from ttport.common.errors import TtportError
from ttport.common.settings import Settings


def sweep(
    model: options.Model,
    count: int = 20,
    seed: int = 0,
    longest_side: int = 1024,
    largest_batch: int = 8,
    backend: options.Backend = "mock",
    target: options.Target = None,
) -> None:
    """Exit with 1 unless every case runs at the first try. The mock computes nothing; elsewhere, values count too."""
    chance, step, failures = random.Random(seed), 16 if model == "unet" else 32, 0
    settings = Settings(backend, target, replan=True)
    for _ in range(count):
        size = "x".join(str(chance.randint(1, longest_side // step) * step) for _side in range(2))
        batch = chance.randint(1, largest_batch)
        ported = load_network(model, shape_only(model, None), size, batch).port(settings)
        print(f"{model} {size} batch {batch}: ", end="", flush=True)
        try:
            started = time.perf_counter()
            sliced = sum(bool(choice.row.slices) for choice in ported.planning.choices)
            print(f"planned in {time.perf_counter() - started:.1f} s, {sliced} layers in slices; ", end="", flush=True)
            with ported:
                if backend == "mock":
                    ported(*ported.example_inputs)
                    print("ran")
                else:
                    print(f"PCC {benchmark(ported, 1)['output_pcc']:.5f}")
        except TtportError as error:
            failures += 1
            print(error)
    raise typer.Exit(bool(failures))


if __name__ == "__main__":
    typer.run(sweep)
