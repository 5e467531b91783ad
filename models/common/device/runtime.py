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


def write(tensor: ttnn.Tensor, images: Sequence[torch.Tensor], width: int, queue: int = 0) -> None:
    """One NCHW tensor for each chip. Chips beyond those get the last one too."""
    device, dtype = tensor.device(), torch.float32 if tensor.dtype == ttnn.float32 else torch.bfloat16
    pages = torch.zeros(device.get_num_devices(), *tensor.shape, dtype=dtype)
    for chip, own in enumerate(pages):
        laid_out(own, images[min(chip, len(images) - 1)], width)
    on_host = ttnn.from_torch(pages.flatten(0, 1), mesh_mapper=ttnn.ShardTensorToMesh(device, dim=0))
    ttnn.copy_host_to_device_tensor(on_host, tensor, cq_id=queue)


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


class Copy:
    """A reshard, move or DRAM transfer. `table` is [page, core, run, word]; word 1 of a run numbers the remote core."""

    def __init__(self, device: ttnn.MeshDevice, source: str, table: torch.Tensor, columns: int) -> None:
        self.source, self.columns, self.cores = source, columns, table.shape[1]
        logical = (ttnn.CoreCoord(core % columns, core // columns) for core in range(self.cores))
        on_noc = torch.tensor([core.x | core.y << 8 for core in map(device.worker_core_from_logical_core, logical)])
        table, remote = table.clone(), table[..., 1]
        table[..., 1] = torch.where(remote < self.cores, on_noc[remote.clamp(max=self.cores - 1)], remote)
        self.table = ttnn.from_torch(table.view(-1, TABLE_PAGE // 4), ttnn.int32, device=device)

    def __call__(self, sources: list[ttnn.Tensor], result: ttnn.Tensor) -> None:
        local, remotes = (result, sources) if result.is_sharded() else (sources[0], [result])
        cores = local.memory_config().shard_spec.grid
        arguments = [self.table.buffer_address(), self.columns, self.cores]
        arguments += [tensor.buffer_address() for tensor in (local, *remotes)]
        configs = enumerate((ttnn.ReaderConfigDescriptor(), ttnn.WriterConfigDescriptor()))
        kernels = [
            kernel(self.source, cores, config, [half, TABLE_PAGE, DRAM_PAGE], arguments) for half, config in configs
        ]
        scratch = [
            ttnn.CBDescriptor(2 * DRAM_PAGE, cores, [ttnn.CBFormatDescriptor(half, ttnn.bfloat16, 2 * DRAM_PAGE)])
            for half in (0, 1)
        ]
        ttnn.generic_op([self.table, *sources, result], ttnn.ProgramDescriptor(kernels, [], scratch))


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
