// The direct pool. A block is 32 positions by 32 channels: one tile of Dst. Each tap of its windows is copied from the
// gathered pixels to a tile of its own, and the vector unit keeps their maximum in the first.
//
// `instruction.py` generates the constants, and TAP_STARTS: where each tap begins among the gathered pixels.
namespace bands {
constexpr uint32_t BLOCK_POSITIONS = 32;

#ifdef TRISC_UNPACK
namespace unpacking {
ALWI void begin_band() {
    format_a(GATHERED, STRIDE);
    rows_per_unpack<p_setadc::UNP_A, BLOCK_POSITIONS>();
    set(ADVANCE, ROW);
    feed_zeros();
    await_gathered();
}
// Each tap fills two banks, with 16 channels each.
ALWI void feed_taps(uint32_t position, uint32_t channels) {
    static constexpr uint32_t taps[] = {TAP_STARTS};
    const uint32_t corner = gathered() + position * STRIDE + channels * 2 * ROW;
    for (const uint32_t tap : taps) {
        configure<BASE_A, ADDRESS>(corner + tap);
        unpack_next_a();
        unpack<SrcA>();
    }
}
}  // namespace unpacking
#endif

#ifdef TRISC_MATH
namespace matrix {
// Copies taps to the tiles from FIRST to before END.
template <uint32_t FIRST, uint32_t END>
ALWI void copy_taps() {
    TTI_STALLWAIT(p_stall::STALL_MATH, p_stall::WAIT_SFPU);
#pragma GCC unroll 1
    for (uint32_t tile = FIRST; tile < END; ++tile) {
        math::set_dst_write_addr<DstTileShape::Tile32x32, UnpackDestination::SrcRegs>(tile);
#pragma GCC unroll 8
        for (uint32_t row = 0; row < 2 * BLOCK_POSITIONS; row += EIGHT) {
            const uint32_t position = row % BLOCK_POSITIONS;
            COPY_ROWS(position == BLOCK_POSITIONS - EIGHT, dst_row(position, row / BLOCK_POSITIONS));
        }
    }
}
// The first tile becomes the maximum of the first END. A load takes every other column of four rows.
template <uint32_t END>
ALWI void keep_maximum() {
    constexpr uint32_t IN_PLACE = ADDR_MOD_3, SMALLER_TO_SECOND = 1;
    _llk_math_eltwise_sfpu_start_(0);
#pragma GCC unroll 1
    for (uint32_t row = 0; row < BLOCK; row += EIGHT) {
#pragma GCC unroll 4
        for (uint32_t at = 0; at < EIGHT; at += 2) {
            TTI_SFPLOAD(0, 0, IN_PLACE, at);
#pragma GCC unroll 3
            for (uint32_t tile = 1; tile < END; ++tile) {
                TTI_SFPLOAD(1, 0, IN_PLACE, tile * BLOCK + at);
                TTI_SFPSWAP(0, 0, 1, SMALLER_TO_SECOND);
            }
            TTI_SFPSTORE(0, 0, IN_PLACE, at);
        }
        TTI_INCRWC(0, EIGHT, 0, 0);
    }
    _llk_math_eltwise_sfpu_done_();
}
ALWI void pool_block() {
    constexpr uint32_t OTHERS = TILES_IN_DST - 1, REST = (TAPS - 1) % OTHERS;
    begin_block();
    copy_taps<0, 1>();
#pragma GCC unroll 1
    for (uint32_t group = 0; group < (TAPS - 1) / OTHERS; ++group) copy_taps<1, TILES_IN_DST>(), keep_maximum<TILES_IN_DST>();
    if constexpr (REST) copy_taps<1, 1 + REST>(), keep_maximum<1 + REST>();
    end_block();
}
}  // namespace matrix
#endif

ALWI void pool_band() {
    UNPACK((unpacking::begin_band()));
    PACK((packing::reserve_results()));
#pragma GCC unroll 1
    for (uint32_t position = 0; position < POSITIONS; position += BLOCK_POSITIONS) {
#pragma GCC unroll 1
        for (uint32_t channels = 0; channels < ROW_TILES; ++channels) {
            UNPACK((unpacking::feed_taps(position, channels)));
            MATH((matrix::pool_block()));
            PACK((packing::write_block<BLOCK_POSITIONS>(position, channels)));
        }
    }
    UNPACK((unpacking::release_gathered()));
    MATH((matrix::end_copying()));
    PACK((packing::push_results()));
}
}  // namespace bands

void kernel_main() {
    using namespace bands;
    if (!own_bands()) return;
    compute_kernel_hw_startup(GATHERED, GATHERED, RESULTS);
    UNPACK((unpacking::start()));
    MATH((_llk_math_eltwise_unary_sfpu_init_<SfpuType::unused>(), matrix::start(), matrix::begin_copying()));
    PACK((packing::start(), packing::use_rows()));
    for (uint32_t band = own_bands(); band; --band) pool_band();
    UNPACK((unpacking::finish()));
    PACK((packing::use_tiles()));
}
