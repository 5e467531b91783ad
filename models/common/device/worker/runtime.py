"""What a program calls besides ttnn. Exported scripts hold this file, after `hardware/pages.py`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import ttnn

from ...hardware.pages import DRAM_PAGE, as_float32, as_image, bfloat16_bits, laid_out

TILE_BYTES = {ttnn.float32: 4096, ttnn.bfloat16: 2048, ttnn.bfloat8_b: 1088}


def core_set(grid: int | tuple[int, int], columns: int) -> ttnn.CoreRangeSet:
    """A rectangle of (rows, columns), or a number of cores taken row by row."""
    if isinstance(grid, int):
        return ttnn.num_cores_to_corerangeset(grid, ttnn.CoreCoord(columns, -(-grid // columns)), row_wise=True)
    return ttnn.CoreRangeSet([ttnn.CoreRange((0, 0), (grid[1] - 1, grid[0] - 1))])


def sharding(shard: str, grid: int | tuple[int, int], shape: tuple[int, int], columns: int) -> ttnn.MemoryConfig:
    spec = ttnn.ShardSpec(core_set(grid, columns), shape, ttnn.ShardOrientation.ROW_MAJOR)
    return ttnn.MemoryConfig(getattr(ttnn.TensorMemoryLayout, f"{shard.upper()}_SHARDED"), ttnn.BufferType.L1, spec)


def cores_of(tensor: ttnn.Tensor) -> ttnn.CoreRangeSet:
    return tensor.memory_config().shard_spec.grid


def scheme_of(tensor: ttnn.Tensor) -> ttnn.TensorMemoryLayout | None:
    return tensor.memory_config().memory_layout if tensor.is_sharded() else None


def expect(tensor: ttnn.Tensor, memory: ttnn.MemoryConfig, dtype: ttnn.DataType) -> None:
    """ttnn ignores some requests in silence, and the next kernel would then read the wrong bytes."""

    def facts(config: ttnn.MemoryConfig, number_format: ttnn.DataType) -> tuple[object, ...]:
        spec = config.shard_spec
        return (
            config.memory_layout,
            spec and (spec.grid.num_cores(), spec.grid.bounding_box(), spec.shape),
            number_format,
        )

    if (got := facts(tensor.memory_config(), tensor.dtype)) != (wanted := facts(memory, dtype)):
        raise RuntimeError(f"ttnn made {got} where the plan has {wanted}")


# Tensors from and to the host.


def tensor_of(
    values: np.ndarray,
    dtype: ttnn.DataType,
    layout: ttnn.Layout = ttnn.ROW_MAJOR_LAYOUT,
    device: ttnn.MeshDevice | None = None,
    memory: ttnn.MemoryConfig | None = None,
) -> ttnn.Tensor:
    tensor = ttnn.Tensor(np.require(values, requirements=["C", "W"]), dtype, layout=layout)
    return tensor if device is None else ttnn.to_device(tensor, device, memory)


def zeros(pixels: int, columns: int) -> np.ndarray:
    return np.zeros((1, 1, pixels, columns), np.float32)


def dram_tensor(device: ttnn.MeshDevice, elements: int, dtype: ttnn.DataType) -> ttnn.Tensor:
    """Room for a row-major matrix, as one run of pages. Kernels know it only by its address.

    bfloat16 is declared as uint16, which ttnn takes from numpy without converting each value.
    """
    per_page = DRAM_PAGE * 1024 // TILE_BYTES[dtype]
    shape, declared = ttnn.Shape([-(-elements // per_page), per_page]), ttnn.uint16 if dtype == ttnn.bfloat16 else dtype
    return ttnn.allocate_tensor_on_device(shape, declared, ttnn.ROW_MAJOR_LAYOUT, device, ttnn.DRAM_MEMORY_CONFIG)


def on_host(tensor: ttnn.Tensor, images: Sequence[np.ndarray], width: int) -> ttnn.Tensor:
    """One NCHW array for each chip. Chips beyond those get the last one too."""
    device, shape = tensor.device(), tuple(tensor.shape)
    convert = bfloat16_bits if tensor.dtype == ttnn.uint16 else as_float32
    pages = [laid_out(convert(image), width, int(np.prod(shape))).reshape(shape) for image in images]
    parts = [tensor_of(pages[min(chip, len(pages) - 1)], tensor.dtype) for chip in range(device.get_num_devices())]
    return ttnn.from_host_shards(parts, device.shape)


def write(tensor: ttnn.Tensor, images: Sequence[np.ndarray], width: int, queue: int = 0) -> None:
    ttnn.copy_host_to_device_tensor(on_host(tensor, images, width), tensor, cq_id=queue)


def read(tensor: ttnn.Tensor, shape: tuple[int, ...], width: int, queue: int = 0) -> list[np.ndarray]:
    """Each chip's NCHW array, from a matrix or its pages that has `width` columns."""
    parts = ttnn.get_device_tensors(ttnn.from_device(tensor, queue_id=queue))
    if tensor.dtype != ttnn.uint16:
        parts = [ttnn.to_dtype(part, ttnn.float32) for part in parts]
    matrices = [part.to_numpy() for part in parts]
    if tensor.is_sharded() and (own := tensor.shape[-1]) < width:  # A packed grid's shards lie one under another.
        by_core = (-1, width // own, tensor.memory_config().shard_spec.shape[0], own)
        matrices = [matrix.reshape(by_core).swapaxes(1, 2) for matrix in matrices]
    return [as_float32(as_image(matrix, shape, width)) for matrix in matrices]


def stored(device: ttnn.MeshDevice, pages: np.ndarray, in_l1: bool) -> ttnn.Tensor:
    memory = ttnn.L1_MEMORY_CONFIG if in_l1 else ttnn.DRAM_MEMORY_CONFIG
    return tensor_of(pages, ttnn.int32, device=device, memory=memory)


def _on_noc(device: ttnn.MeshDevice, x: int, y: int) -> ttnn.CoreCoord:
    return device.worker_core_from_logical_core(ttnn.CoreCoord(x, y))


def stored_table(device: ttnn.MeshDevice, table: np.ndarray, in_l1: bool) -> ttnn.Tensor:
    """`table` is [page, row of cores, column, mover, run, word]. Word 1 of a run numbers the remote core."""
    cores = [_on_noc(device, x, y) for y in range(table.shape[1]) for x in range(table.shape[2])]
    on_noc = np.array([core.x | core.y << 8 for core in cores])
    table, remote = table.copy(), table[..., 1]
    table[..., 1] = np.where(remote < len(cores), on_noc[remote.clip(max=len(cores) - 1)], remote)
    if not in_l1:
        return stored(device, table.reshape(-1, table.shape[-2] * table.shape[-1]), in_l1)
    by_core = np.moveaxis(table, 0, 3).reshape(len(cores), -1)  # Each core then reads its own runs where they lie.
    memory = sharding("height", len(cores), (1, by_core.shape[1]), table.shape[2])
    return tensor_of(by_core, ttnn.int32, device=device, memory=memory)


# Programs of ttport's own kernels.


def address(tensor: ttnn.Tensor) -> list[int]:
    return [tensor.buffer_address()]


def whereabouts(tensor: ttnn.Tensor) -> list[int]:
    """Of something stored: its address, whether that is in L1, and the bytes of a page."""
    in_l1 = tensor.memory_config().buffer_type == ttnn.BufferType.L1
    return [tensor.buffer_address(), int(in_l1), 4 * tensor.shape[-1]]


def corner(device: ttnn.MeshDevice, rows: int, columns: int) -> list[int]:
    """The first core's place on the NoC. The others of so many `rows` and `columns` must follow it without a gap."""
    first, last = _on_noc(device, 0, 0), _on_noc(device, columns - 1, rows - 1)
    if (last.y - first.y + 1, last.x - first.x + 1) != (rows, columns):
        raise RuntimeError("the direct conv needs translated NoC coordinates. Set '*.kernel=ttnn'")
    return [first.x, first.y]


def kernel(source: str, config: object, fixed: list[int], *arguments: list[int]) -> dict[str, Any]:
    """`fixed` are known when it compiles. The lists of `arguments` are joined, and are the same on every core."""
    return {
        "kernel_source": source,
        "source_type": ttnn.KernelDescriptor.SourceType.SOURCE_CODE,
        "compile_time_args": fixed,
        "common_runtime_args": [word for words in arguments for word in words],
        "config": config,
    }


def movers(source: str, *arguments: list[int]) -> list[dict[str, Any]]:
    """One source for both of a core's data movement processors, whose fixed argument is their NoC: 0 and 1."""
    configs = ttnn.ReaderConfigDescriptor(), ttnn.WriterConfigDescriptor()
    return [kernel(source, config, [half], *arguments) for half, config in enumerate(configs)]


def launch(
    tensors: list[ttnn.Tensor],
    cores: ttnn.CoreRangeSet,
    kernels: Sequence[dict[str, Any]] = (),
    compute: dict[str, Any] | None = None,
    buffers: Sequence[tuple[int, int, ttnn.DataType]] = (),
    over: Sequence[tuple[int, ttnn.Tensor]] = (),
    semaphores: int = 0,
) -> None:
    """The last of `tensors` is the result. Circular buffers are new `buffers`, numbered from 0, each of so many pages
    of a size and format, and those that lie `over` a tensor's shard.
    """
    circular = [
        ttnn.CBDescriptor(pages * size, cores, [ttnn.CBFormatDescriptor(index, dtype, size)])
        for index, (pages, size, dtype) in enumerate(buffers)
    ]
    for index, tensor in over:
        circular.append(ttnn.cb_descriptor_from_sharded_tensor(index, tensor))
        circular[-1].format_descriptors = [ttnn.CBFormatDescriptor(index, tensor.dtype, TILE_BYTES[tensor.dtype])]
    described = [ttnn.KernelDescriptor(core_ranges=cores, **one) for one in (*kernels, compute) if one]
    counters = [ttnn.SemaphoreDescriptor(id=number, core_ranges=cores, initial_value=0) for number in range(semaphores)]
    ttnn.generic_op(tensors, ttnn.ProgramDescriptor(described, counters, circular))
