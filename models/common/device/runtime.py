"""What a lowered program calls besides ttnn. It needs only torch and ttnn: exported scripts begin with this file."""

from collections.abc import Sequence

import torch
import ttnn

DRAM_PAGE = 2048
TABLE_PAGE = 256
TILE_BYTES = {ttnn.float32: 4096, ttnn.bfloat16: 2048, ttnn.bfloat8_b: 1088}


def core_set(grid: int | tuple[int, int], columns: int) -> ttnn.CoreRangeSet:
    """A rectangle of (rows, columns), or a number of cores taken row by row."""
    if isinstance(grid, int):
        return ttnn.num_cores_to_corerangeset(grid, ttnn.CoreCoord(columns, -(-grid // columns)), row_wise=True)
    return ttnn.CoreRangeSet([ttnn.CoreRange((0, 0), (grid[1] - 1, grid[0] - 1))])


def sharding(shard: str, grid: int | tuple[int, int], shape: tuple[int, int], columns: int) -> ttnn.MemoryConfig:
    spec = ttnn.ShardSpec(core_set(grid, columns), shape, ttnn.ShardOrientation.ROW_MAJOR)
    return ttnn.MemoryConfig(getattr(ttnn.TensorMemoryLayout, f"{shard.upper()}_SHARDED"), ttnn.BufferType.L1, spec)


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


def dram_tensor(device: ttnn.MeshDevice, elements: int, dtype: ttnn.DataType) -> ttnn.Tensor:
    """Room for a row-major matrix, as one run of pages."""
    per_page = DRAM_PAGE * 1024 // TILE_BYTES[dtype]
    shape = ttnn.Shape([-(-elements // per_page), per_page])
    return ttnn.allocate_tensor_on_device(shape, dtype, ttnn.ROW_MAJOR_LAYOUT, device, ttnn.DRAM_MEMORY_CONFIG)


def laid_out(pages: torch.Tensor, image: torch.Tensor, width: int) -> None:
    """Put an NCHW tensor into `pages`: a row of `width` channels for each pixel."""
    n, c, h, w = image.shape
    pixels = pages.view(-1)[: n * h * w * width].view(n, h, w, width)
    if c <= 4:  # torch is several times quicker over whole planes than over so short a last axis
        for channel in range(c):
            pixels[..., channel] = image[:, channel]
    else:
        pixels[..., :c] = image.permute(0, 2, 3, 1)


def on_host(tensor: ttnn.Tensor, images: Sequence[torch.Tensor], width: int) -> ttnn.Tensor:
    """One NCHW tensor for each chip. Chips beyond those get the last one too."""
    device, dtype = tensor.device(), torch.float32 if tensor.dtype == ttnn.float32 else torch.bfloat16
    pages = torch.zeros(device.get_num_devices(), *tensor.shape, dtype=dtype)
    for chip, own in enumerate(pages):
        laid_out(own, images[min(chip, len(images) - 1)], width)
    return ttnn.from_torch(pages.flatten(0, 1), mesh_mapper=ttnn.ShardTensorToMesh(device, dim=0))


def write(tensor: ttnn.Tensor, images: Sequence[torch.Tensor], width: int, queue: int = 0) -> None:
    ttnn.copy_host_to_device_tensor(on_host(tensor, images, width), tensor, cq_id=queue)


def read(tensor: ttnn.Tensor, shape: Sequence[int], width: int, queue: int = 0) -> list[torch.Tensor]:
    """Each chip's NCHW tensor, from a matrix or its pages that has `width` columns."""
    n, c, h, w = shape
    parts = map(ttnn.to_torch, ttnn.get_device_tensors(ttnn.from_device(tensor, queue_id=queue)))
    pixels = (part.reshape(-1)[: n * h * w * width].view(n, h, w, width) for part in parts)
    return [part[..., :c].permute(0, 3, 1, 2).float() for part in pixels]


def kernel(source: str, cores: ttnn.CoreRangeSet, config: object, fixed: list[int], arguments: list[int]) -> object:
    return ttnn.KernelDescriptor(
        kernel_source=source,
        source_type=ttnn.KernelDescriptor.SourceType.SOURCE_CODE,
        core_ranges=cores,
        compile_time_args=fixed,
        common_runtime_args=arguments,
        config=config,
    )


def stored(device: ttnn.MeshDevice, pages: torch.Tensor, in_l1: bool) -> ttnn.Tensor:
    memory = ttnn.L1_MEMORY_CONFIG if in_l1 else ttnn.DRAM_MEMORY_CONFIG
    return ttnn.from_torch(pages, ttnn.int32, device=device, memory_config=memory)


def _on_noc(device: ttnn.MeshDevice, x: int, y: int) -> ttnn.CoreCoord:
    return device.worker_core_from_logical_core(ttnn.CoreCoord(x, y))


def stored_table(device: ttnn.MeshDevice, table: torch.Tensor, in_l1: bool) -> ttnn.Tensor:
    """`table` is [page, row of cores, column, run, word]. Word 1 of a run numbers the remote core."""
    cores = [_on_noc(device, x, y) for y in range(table.shape[1]) for x in range(table.shape[2])]
    on_noc = torch.tensor([core.x | core.y << 8 for core in cores])
    table, remote = table.clone(), table[..., 1]
    table[..., 1] = torch.where(remote < len(cores), on_noc[remote.clamp(max=len(cores) - 1)], remote)
    return stored(device, table.view(-1, TABLE_PAGE // 4), in_l1)


def _where(*tensors: ttnn.Tensor) -> list[int]:
    return [int(word) for x in tensors for word in (x.buffer_address(), x.memory_config() == ttnn.L1_MEMORY_CONFIG)]


def _buffer(
    index: int, cores: ttnn.CoreRangeSet, pages: int, size: int, dtype: ttnn.DataType = ttnn.bfloat16
) -> object:
    return ttnn.CBDescriptor(pages * size, cores, [ttnn.CBFormatDescriptor(index, dtype, size)])


def _movers(source: str, cores: ttnn.CoreRangeSet, arguments: list[int]) -> list[object]:
    configs = ttnn.ReaderConfigDescriptor(), ttnn.WriterConfigDescriptor()
    return [kernel(source, cores, config, [half], arguments) for half, config in enumerate(configs)]


def copy(source: str, table: ttnn.Tensor, sources: list[ttnn.Tensor], result: ttnn.Tensor) -> None:
    """A reshard, move or DRAM transfer."""
    local, remotes = (result, sources) if result.is_sharded() else (sources[0], [result])
    cores = local.memory_config().shard_spec.grid
    arguments = [*_where(table), int(not result.is_sharded()), *(x.buffer_address() for x in (local, *remotes))]
    scratch = [_buffer(half, cores, 1, 2 * DRAM_PAGE) for half in (0, 1)]
    ttnn.generic_op([table, *sources, result], ttnn.ProgramDescriptor(_movers(source, cores, arguments), [], scratch))


def direct_conv(
    kernels: tuple[str, str],
    given: list[ttnn.Tensor],
    inputs: list[ttnn.Tensor],
    result: ttnn.Tensor,
    shard: str,
    rectangle: tuple[int, int],
    busy: int,
    bands: int,
    buffers: Sequence[tuple[int, int]],
    weights_dtype: ttnn.DataType,
) -> None:
    """ttport's own conv. `given` is its two tables and its weights; the first `busy` cores, row by row, compute."""
    cores, device = core_set(rectangle, 0), result.device()
    first, last = _on_noc(device, 0, 0), _on_noc(device, rectangle[1] - 1, rectangle[0] - 1)
    if (last.y - first.y + 1, last.x - first.x + 1) != rectangle:
        raise RuntimeError("the direct conv needs translated NoC coordinates. Set '*.kernel=ttnn'")
    arguments = [*_where(*given), bands, busy, *buffers[1], ("width", "block", "height").index(shard)]
    arguments += [first.x, first.y, last.x, last.y, *(x.buffer_address() for x in (result, *inputs))]
    compute = kernel(kernels[1], cores, ttnn.ComputeConfigDescriptor(fp32_dest_acc_en=True), [], [bands, busy])
    circular = [_buffer(n, cores, *size, weights_dtype if n == 1 else ttnn.bfloat16) for n, size in enumerate(buffers)]
    arrived = ttnn.SemaphoreDescriptor(id=0, core_ranges=cores, initial_value=0)
    program = ttnn.ProgramDescriptor([*_movers(kernels[0], cores, arguments), compute], [arrived], circular)
    ttnn.generic_op([*given, *inputs, result], program)


def elementwise(source: str, operands: list[ttnn.Tensor], result: ttnn.Tensor, wide: bool) -> None:
    """Run a compute kernel over tensors that are sharded alike. `wide` computes in float32.

    A float32 operand is read to 11 significant bits: the simulator aborts on ttnn's way of reading all 24.
    """
    spec = result.memory_config().shard_spec
    buffers = []
    config = ttnn.ComputeConfigDescriptor(fp32_dest_acc_en=wide, bfp8_pack_precise=True)
    for index, tensor in (*enumerate(operands), (16, result)):
        buffers.append(ttnn.cb_descriptor_from_sharded_tensor(index, tensor))
        buffers[-1].format_descriptors = [ttnn.CBFormatDescriptor(index, tensor.dtype, TILE_BYTES[tensor.dtype])]
    compute = kernel(source, spec.grid, config, [], [spec.shape[0] * spec.shape[1] // 1024])
    ttnn.generic_op([*operands, result], ttnn.ProgramDescriptor([compute], [], buffers))
