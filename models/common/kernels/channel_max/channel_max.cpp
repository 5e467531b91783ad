// The largest value in each row of a core's shard. Circular buffer 1 lies over that shard, and 16 over the result.
#include "api/compute/common.h"
#include "api/compute/compute_kernel_hw_startup.h"
#include "api/compute/reduce.h"

constexpr uint32_t ONES = 0, SOURCE = 1, RESULT = 16;

// The matrix unit scales what it pools by the first row of each face of another tile.
ALWI void write_ones() {
    constexpr uint32_t TWO_ONES = 0x3F803F80, FACE_WORDS = 128, ROW_WORDS = 8;
    const auto words = reinterpret_cast<volatile uint32_t*>(get_local_cb_interface(ONES).fifo_rd_ptr * 16);
    for (uint32_t word = 0; word < 4 * ROW_WORDS; ++word) words[word / ROW_WORDS * FACE_WORDS + word % ROW_WORDS] = TWO_ONES;
    while (words[3 * FACE_WORDS + ROW_WORDS - 1] != TWO_ONES) {}  // The stores must have landed before the first unpack.
}

void kernel_main() {
    const uint32_t rows = get_common_arg_val<uint32_t>(0), columns = get_common_arg_val<uint32_t>(1);  // of tiles
    UNPACK((write_ones()));
    compute_kernel_hw_startup(SOURCE, ONES, RESULT);
    reduce_init<PoolType::MAX, ReduceDim::REDUCE_ROW>(SOURCE, ONES, RESULT);
    for (uint32_t first = 0; first < rows * columns; first += columns) {
        tile_regs_acquire();
        for (uint32_t tile = first; tile < first + columns; ++tile) reduce_tile<PoolType::MAX, ReduceDim::REDUCE_ROW>(SOURCE, ONES, tile, 0, 0);
        tile_regs_commit();
        tile_regs_wait();
        pack_tile(0, RESULT);
        tile_regs_release();
    }
    reduce_uninit();
}
