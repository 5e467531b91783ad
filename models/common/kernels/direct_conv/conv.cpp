// The direct conv's algorithm. README.md, beside this file, follows it through an example.
//
// A core's three compute threads all run this. Each step names what the unpacker, the matrix unit and the packer do
// for it; those primitives are the chip's own, and come before this file. `compute.py` generates the constants, and
// the lists ALL_STRIPS and ALL_TAPS.
namespace bands {

// Turns the gathered pixels into strips of 16 channels. Any 64 neighbouring positions of a strip are then one operand
// of the matrix unit, so a tap is only an address and no window is ever copied.
ALWI void make_strips() {
    UNPACK((unpacking::begin_strips()));
    MATH((matrix::copy_strips()));
    PACK((packing::begin_strips(), packing::write_strips()));
#define STRIPS_OF(...) UNPACK((unpacking::read_strips<__VA_ARGS__>()));
    ALL_STRIPS
    UNPACK((unpacking::end_strips()));
    PACK((packing::end_strips()));
}

// A block is ROWS positions by 32 or 64 output channels. It is summed whole, in the matrix unit's float32 registers.
template <uint32_t ROWS>
ALWI void compute_block(uint32_t position, uint32_t channels) {
    UNPACK((unpacking::begin_block<ROWS>(channels)));
    MATH((matrix::begin_block()));
    if constexpr (BIAS) {
        UNPACK((unpacking::feed_bias<ROWS>()));
        MATH((matrix::add_bias<ROWS>()));
    }
#define TAPS_OF(...) UNPACK((unpacking::feed_taps<ROWS, __VA_ARGS__>(position))); MATH((matrix::add_taps<ROWS, __VA_ARGS__>()));
    ALL_TAPS
    if constexpr (ACTIVATES) {
        MATH((matrix::activate<ROWS>()));
    }
    if constexpr (RESIDUAL) {
        UNPACK((unpacking::feed_residual<ROWS>(position, channels)));
        MATH((GATED ? matrix::multiply_by_gate<ROWS>() : matrix::add_residual<ROWS>()));
    }
    MATH((matrix::end_block()));
    PACK((packing::write_block<ROWS>(position, channels)));  // with ReLU, if there is one
}

// With only 32 output channels, Dst has room for twice the positions, and both halves share each tile of weights.
ALWI void compute_tall_block(uint32_t position, uint32_t channels) {
    UNPACK((unpacking::begin_tall_block(channels)));
    MATH((matrix::begin_block()));
    if constexpr (BIAS) {
        UNPACK((unpacking::feed_tall_bias()));
        MATH((matrix::add_bias<2 * BLOCK>()));
    }
#undef TAPS_OF
#define TAPS_OF(...) UNPACK((unpacking::feed_tall_taps<__VA_ARGS__>(position))); MATH((matrix::add_taps<2 * BLOCK, __VA_ARGS__>()));
    ALL_TAPS
    if constexpr (ACTIVATES) {
        MATH((matrix::activate<2 * BLOCK>()));
    }
    MATH((matrix::end_block()));
    PACK((packing::write_block<2 * BLOCK>(position, channels)));
}

// Positions are the inner loop, so that the first band needs its weights no faster than they come.
ALWI void compute_band() {
    constexpr uint32_t REST = POSITIONS % BLOCK;
    make_strips();
#pragma GCC unroll 1
    for (uint32_t channels = 0; channels < PLANES * ROW_TILES / BLOCK_TILES; ++channels) {
        if constexpr (TALL) {
#pragma GCC unroll 1
            for (uint32_t position = 0; position < TALL; position += 2 * BLOCK) compute_tall_block(position, channels);
        }
#pragma GCC unroll 1
        for (uint32_t position = TALL; position + BLOCK <= POSITIONS; position += BLOCK) compute_block<BLOCK>(position, channels);
        if constexpr (REST) compute_block<REST ? REST : BLOCK>(POSITIONS - REST, channels);
    }
    UNPACK((unpacking::end_band()));
    PACK((packing::end_band()));
}
}  // namespace bands

void kernel_main() {
    using namespace bands;
    if (!own_bands()) return;
    compute_kernel_hw_startup(GATHERED, STRIPS, RESULTS);
    UNPACK((unpacking::start(), unpacking::find_buffers()));
    MATH((matrix::start()));
    if constexpr (GATED) {
        MATH((_llk_math_eltwise_unary_sfpu_init_<SfpuType::unused>()));
    }
    ACTIVATION_SET_UP
    PACK((packing::start(), packing::use_rows()));
    if constexpr (PACKED && BIAS) {
        PACK((packing::write_ones()));
    }
    for (uint32_t band = own_bands(); band; --band) compute_band();
    UNPACK((unpacking::finish()));
    PACK((packing::use_tiles()));
}
