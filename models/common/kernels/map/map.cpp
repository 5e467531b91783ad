// Applies STEPS to a core's shard. Circular buffers 0, 1, ... lie over the operands and 16 over the result, so there
// is nothing to wait for and no data to move.
#include "api/compute/common.h"
#include "api/compute/compute_kernel_hw_startup.h"
#include "api/compute/eltwise_binary.h"
#include "api/compute/eltwise_binary_sfpu.h"
#include "api/compute/pack_untilize.h"
#include "api/compute/reconfig_data_format.h"
#include "api/compute/tile_move_copy.h"
#include "api/compute/tilize.h"

constexpr uint32_t RESULT = 16, ROWS = 32;
uint32_t loaded = 0;  // the operand whose format the unpacker has

inline void load_operand(uint32_t operand, uint32_t first, uint32_t count, uint32_t to) {
    reconfig_data_format_srca(loaded, operand);
    loaded = operand;
    copy_init(operand);
    for (uint32_t t = 0; t < count; ++t) copy_tile(operand, first + t, to + t);
}

inline void add_operands(uint32_t first, uint32_t count) {
    reconfig_data_format(0, 1);
    loaded = 0;
    add_init(0, 1);
    for (uint32_t t = 0; t < count; ++t) add_tiles(0, 1, first + t, first + t, t);
}

void kernel_main() {
    const uint32_t tiles = get_common_arg_val<uint32_t>(0);
    compute_kernel_hw_startup(0, RESULT);
#if TILIZE
    tilize_init(0, ROW_TILES, RESULT);
    for (uint32_t first = 0; first < tiles; first += ROW_TILES) tilize_block(0, ROW_TILES, RESULT, first, first);
    tilize_uninit(0, RESULT);
#else
#if UNTILIZE
    pack_untilize_dest_init<BLOCK, ROW_TILES>(RESULT);
    uint32_t column = 0;
#endif
#if RELU
    pack_relu_config(ReluConfig::zero());
#endif
    for (uint32_t first = 0; first < tiles; first += BLOCK) {
        const uint32_t count = UNTILIZE || tiles - first > BLOCK ? BLOCK : tiles - first;
        tile_regs_acquire();
        STEPS
        tile_regs_commit();
        tile_regs_wait();
#if UNTILIZE
        pack_untilize_dest<BLOCK, ROW_TILES>(RESULT, 1, column);
        if (++column == ROW_TILES / BLOCK) {
            column = 0;
            cb_push_back(RESULT, ROW_TILES);
        }
#else
        for (uint32_t t = 0; t < count; ++t) pack_tile(t, RESULT);
#endif
        tile_regs_release();
    }
#if UNTILIZE
    pack_untilize_uninit(RESULT);
#endif
#if RELU
    pack_relu_config(ReluConfig::none());
#endif
#endif
}
