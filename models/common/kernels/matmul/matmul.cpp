// Multiplies each pair of matrices in a core's shards. Circular buffers 0 and 1 lie over the operands and 16 over the
// result. Sizes are in tiles.
#include "api/compute/common.h"
#include "api/compute/compute_kernel_hw_startup.h"
#include "api/compute/matmul.h"

constexpr uint32_t FIRST = 0, SECOND = 1, RESULT = 16;
enum Arguments { PAIRS, ROWS, DEPTH, COLUMNS, TRANSPOSED };

void kernel_main() {
    const auto argument = [](Arguments which) { return get_common_arg_val<uint32_t>(which); };
    const uint32_t rows = argument(ROWS), depth = argument(DEPTH), columns = argument(COLUMNS), transposed = argument(TRANSPOSED);
    // How far the second matrix's next tile is, along the sum and along the result's columns.
    const uint32_t down = transposed ? 1 : columns, across = transposed ? depth : 1;
    compute_kernel_hw_startup<SrcOrder::Reverse>(FIRST, SECOND, RESULT);
    matmul_init(FIRST, SECOND, transposed);
    for (uint32_t row = 0; row < argument(PAIRS) * rows; ++row) {
        const uint32_t second = row / rows * depth * columns;
        for (uint32_t column = 0; column < columns; ++column) {
            tile_regs_acquire();
            for (uint32_t k = 0; k < depth; ++k) matmul_tiles(FIRST, SECOND, row * depth + k, second + k * down + column * across, 0);
            tile_regs_commit();
            tile_regs_wait();
            pack_tile(0, RESULT);
            tile_regs_release();
        }
    }
}
