"""Limits of the chips and of ttnn's kernels that the simulator does not enforce, or enforces by aborting.

The chips' are from `WormholeB0/` in Tenstorrent's ISA documentation, and ttnn's from its kernels' source.
"""

# The unpacker's Y counter, which steps through a pixel's channels 16 at a time, has 8 bits. The simulator keeps 13.
UNPACKER_STEPS = 1 << 8
# The values in one X dimension of the unpacker, and the bytes between the rows that it gathers, have 16 bits each.
UNPACKER_FIELD = 1 << 16
# The math core's instruction cache, in instructions of 4 bytes. A longer loop misses it on every pass.
MATH_CACHE_INSTRUCTIONS = 512 // 4
# A copy's table numbers its tensors in 8 bits, and each also takes one of the few hundred arguments of a kernel.
COPY_SOURCES = 1 << 7
# ttnn's halo, conv and pool number a core's pixels in 16 bits.
HALO_PIXELS = (1 << 16) - 1
# ttnn's pool reduces this many pixels at a time. A larger average is summed in float32.
POOL_WINDOW = 32


def pool_block_tiles(averages: bool, window: int) -> int:
    """The tiles of channels that ttnn's pool takes at a time.

    Where a core has more, ttnn 0.81.1 writes its last block whole even if that is short: past the end of the buffer.
    """
    return 4 if averages and window > POOL_WINDOW else 8


def pool_padding(kernel: int) -> int:
    """The most padding that ttnn's pool takes on one side."""
    return kernel // 2
