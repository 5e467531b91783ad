// Wormhole's primitives for conv.cpp, on top of those in bands/wormhole.cpp.
//
// The matrix unit multiplies 8 rows of SrcB, which are positions, by a 16x16 face of SrcA, which are weights, and adds
// the product to 8 rows of Dst.
namespace bands {
constexpr uint32_t FACES = 2 * BLOCK_TILES;        // of output channels, in a block
constexpr uint32_t STEPS_PER_TILE = 4 / FACES;     // A tile of weights is four faces.

// Packed strips are one long bfloat8_b tile: an exponent for each row, and then each row's 16 mantissas, which take one
// address. They begin with a block of ones for the bias.
constexpr bool PACKED = PACKED_PLANES;
constexpr uint32_t EXPONENTS = PACKED_PLANES * STRIP_LENGTH / FACE;  // their length
constexpr uint32_t BFLOAT8 = static_cast<uint32_t>(DataFormat::Bfp8_b), BFLOAT16 = static_cast<uint32_t>(DataFormat::Float16_b);

// A strip is made in pieces of PIECE positions. The last may overlap the one before, and then writes the same values.

#ifdef TRISC_UNPACK
namespace unpacking {
constexpr uint32_t NEXT_Y = 0b0100;
uint32_t weights, strips;          // their addresses
uint32_t residual = RESIDUAL;      // where this band's lies among what was gathered
uint32_t early, arrived, awaited;  // lengths of weights: that came before the program, that are here, that are needed
uint32_t first_step;               // of a grouped conv's block, among those of a pixel
volatile uint32_t* pages_arrived;

// The first blocks start while later weights are still on their way.
ALWI void await_weights(uint32_t tiles) {
    if (arrived >= STREAM) return;
    for (awaited += tiles * WEIGHT_TILE; arrived < awaited && arrived < STREAM;) arrived = early + *pages_arrived * PAGE;
}
ALWI void format_b(uint32_t format) {
    TTI_STALLWAIT(p_stall::STALL_CFG, p_stall::UNPACK1);
    cfg_reg_rmw_tensix<THCON_SEC1_REG0_TileDescriptor_ADDR32, 0, 0x0f>(format);
    cfg_reg_rmw_tensix<THCON_SEC1_REG2_Out_data_format_RMW>(format);
}
// Exponents and mantissas lie at different scales, so packed strips are addressed by counters: X in values, Y in planes.
template <uint32_t ROWS>
ALWI void count_b(uint32_t plane, uint32_t row) {
    TT_SETADC(p_setadc::UNP_B, p_setadc::CH_0, p_setadc::SET_X, row * FACE);
    TT_SETADC(p_setadc::UNP_B, p_setadc::CH_1, p_setadc::SET_X, (row + ROWS) * FACE - 1);
    TT_SETADC(p_setadc::UNP_B, p_setadc::CH_0, p_setadc::SET_Y, plane);
}
ALWI void find_buffers() {
    weights = (argument(EARLY_WEIGHTS) ? argument(EARLY_WEIGHTS) / 16 : get_local_cb_interface(WEIGHTS).fifo_rd_ptr) - HEADER;
    strips = get_local_cb_interface(STRIPS).fifo_rd_ptr - HEADER;
    early = arrived = argument(EARLY_PAGES) * PAGE;
}
ALWI void begin_strips() {
    rows_per_unpack<p_setadc::UNP_A, PIECE>();
    if constexpr (PACKED) format_b(BFLOAT16);
    feed_zeros();
    await_gathered();
    pages_arrived = *reinterpret_cast<volatile uint32_t* volatile*>(get_local_cb_interface(ALSO_GATHERED).fifo_rd_ptr * 16);
}
template <uint32_t FROM, uint32_t STRIDE, uint32_t COUNT, uint32_t LENGTH, uint32_t TO>
ALWI void read_strips() {
    format_a(GATHERED, STRIDE);
    for (uint32_t strip = gathered() + FROM, left = COUNT; left; strip += ROW, --left) {
        for (uint32_t position = 0; position < LENGTH; position += PIECE) {
            configure<BASE_A>(strip + (position + PIECE < LENGTH ? position : LENGTH - PIECE) * STRIDE);
            unpack<SrcA>();
        }
    }
}
ALWI void end_strips() {
    release_gathered();
    rows_per_unpack<p_setadc::UNP_A, BLOCK>();
    format_a(WEIGHTS, 0, THROTTLED);
    // SrcB's Y counter moves on by one X dimension, which is made a whole strip: it then counts a tap's steps.
    cfg_reg_rmw_tensix<THCON_SEC1_REG0_TileDescriptor_ADDR32, 16, 0xffff0000>(STRIP_LENGTH * FACE);
    if constexpr (PACKED) {
        constexpr uint32_t ONE_Z = 1 << 16;
        format_b(BFLOAT8);
        configure<THCON_SEC1_REG0_TileDescriptor_ADDR32 + 1>(ONE_Z | PACKED_PLANES);
        point_b(strips);
    }
    set(ADVANCE, WEIGHT_TILE);
    cb_wait_front(STRIPS, 1);
}
template <uint32_t ROWS>
ALWI void begin_block(uint32_t channels) {
    rows_per_unpack<p_setadc::UNP_B, ROWS>();
    if constexpr (REACH) first_step = channels * FACES - channels * FACES % (REACH ? REACH : 1);
    awaited = ONES + channels * BLOCK_WEIGHTS * WEIGHT_TILE;
    configure<BASE_A, ADDRESS>(weights + awaited);
}
// The bias is a first step, whose input is ones.
template <uint32_t ROWS>
ALWI void feed_bias() {
    await_weights(1);
    PACKED ? count_b<ROWS>(0, 0) : point_b(weights);
    unpack<SrcB>();
    unpack_next_a();
}
// If the strips are packed, a tap's high half is its plane and its low half its row.
constexpr uint32_t tap_at(uint32_t start) { return PACKED ? start / ROW / STRIP_LENGTH << 16 | start / ROW % STRIP_LENGTH : start; }

template <uint32_t ROWS>
ALWI void point_at(uint32_t tap, uint32_t position, uint32_t step = 0) {
    if constexpr (REACH) step += first_step;
    PACKED ? count_b<ROWS>((tap >> 16) + step, BLOCK + (tap & 0xFFFF) + position)
           : point_b(strips + tap + (position + step * STRIP_LENGTH) * ROW);
}
template <uint32_t ROWS, uint32_t STEPS, uint32_t... TAPS>
ALWI void feed_taps(uint32_t position) {
    static constexpr uint32_t taps[] = {tap_at(TAPS)...};
    for (const uint32_t tap : taps) {
        await_weights((STEPS + STEPS_PER_TILE - 1) / STEPS_PER_TILE);
        point_at<ROWS>(tap, position);
#pragma GCC unroll 4
        for (uint32_t tile = 0; tile < STEPS / STEPS_PER_TILE; ++tile) {
            // Instructions wait in order for their banks. Where a tile serves two steps, its bank is free first.
            if constexpr (STEPS_PER_TILE == 2) {
                unpack<SrcA>(), unpack<SrcB, NEXT_Y>(), advance_a(), unpack<SrcB, NEXT_Y>();
            } else {
                unpack<SrcB, NEXT_Y>(), unpack_next_a();
            }
        }
        if constexpr (STEPS % STEPS_PER_TILE) unpack<SrcB>(), unpack_next_a();
    }
}

// A tile of weights takes as long to unpack as a tall block takes to use it, so each is asked for a whole turn ahead.
uint32_t tiles_left;
ALWI void feed_next_weights() {
    if (!tiles_left) return;
    --tiles_left;
    await_weights(1);
    unpack_next_a();
}
ALWI void begin_tall_block(uint32_t channels) {
    begin_block<BLOCK>(channels);
    tiles_left = BLOCK_WEIGHTS;
    feed_next_weights();
}
ALWI void feed_tall_bias() {
    PACKED ? count_b<BLOCK>(0, 0) : point_b(weights);
    unpack<SrcB>(), feed_next_weights(), unpack<SrcB>();
}
template <uint32_t STEPS>
ALWI void feed_both_halves(uint32_t tap, uint32_t position, uint32_t step) {
#pragma GCC unroll 2
    for (uint32_t half = 0; half < 2; ++half) {
        point_at<BLOCK>(tap, position + half * BLOCK, step);
        if constexpr (STEPS == 2) unpack<SrcB, NEXT_Y>();
        unpack<SrcB>();
        if (half == 0) feed_next_weights();
    }
}
template <uint32_t STEPS, uint32_t... TAPS>
ALWI void feed_tall_taps(uint32_t position) {
    static constexpr uint32_t taps[] = {tap_at(TAPS)...};
#pragma GCC unroll 1
    for (const uint32_t tap : taps) {
#pragma GCC unroll 2
        for (uint32_t step = 0; step + 2 <= STEPS; step += 2) feed_both_halves<2>(tap, position, step);
        if constexpr (STEPS % 2) feed_both_halves<1>(tap, position, STEPS - 1);
    }
}

// A residual needs no strips: SrcA takes 16 channels of each gathered pixel, and SrcB is zeros.
template <uint32_t ROWS>
ALWI void feed_residual(uint32_t position, uint32_t channels) {
    constexpr uint32_t STRIDE = 2 * ROW_TILES * ROW;
    format_a(GATHERED, STRIDE);
    rows_per_unpack<p_setadc::UNP_A, ROWS>();
    TTI_UNPACR_NOP(SrcB, p_unpacr_nop::UNP_ZEROSRC);
    TTI_UNPACR_NOP(SrcB, p_unpacr_nop::UNP_SET_DVALID);
    for (uint32_t face = channels * FACES; face < (channels + 1) * FACES; ++face) {
        configure<BASE_A>(gathered() + residual + position * STRIDE + face * ROW);
        unpack<SrcA>();
    }
    format_a(WEIGHTS, 0, THROTTLED);
    rows_per_unpack<p_setadc::UNP_A, BLOCK>();
}
ALWI void end_band() {
    cb_pop_front(STRIPS, 1);
    residual ^= RESIDUAL ^ OTHER_RESIDUAL;
}
}  // namespace unpacking
#endif

#ifdef TRISC_MATH
namespace matrix {
constexpr uint32_t NEXT_PHASE = ADDR_MOD_3;

// All that the unpacker reads for the strips passes through Dst unchanged, a piece to a tile.
ALWI void copy_strips() {
    begin_copying();
    const auto copy = [](uint32_t pieces) __attribute__((always_inline)) {
        begin_block();
#pragma GCC unroll 32
        for (uint32_t row = 0; row < PIECE * pieces; row += EIGHT) COPY_ROWS(row % PIECE == PIECE - EIGHT, row / PIECE * BLOCK + row % PIECE);
        end_block();
    };
    for (uint32_t full = 0; full < PIECES / TILES_IN_DST; ++full) copy(TILES_IN_DST);
    if constexpr (PIECES % TILES_IN_DST) copy(PIECES % TILES_IN_DST);
    end_copying();
    addr_mod_t{.srcb = {.clr = 1}, .fidelity = {.incr = 1}}.set(NEXT_PHASE);
}

// One tile of weights, unrolled: for each step, each face of outputs and each phase, all the block's rows.
template <uint32_t ROWS, uint32_t STEPS, uint32_t FIRST_POSITION, uint32_t THEN_RELEASE>
ALWI void multiply_rows() {
    constexpr uint32_t PER_PHASE = ROWS / EIGHT, PER_FACE = PER_PHASE * PHASES, PER_STEP = PER_FACE * FACES;
#pragma GCC unroll 128
    for (uint32_t done = 1; done <= STEPS * PER_STEP; ++done) {
        const bool last = done == STEPS * PER_STEP;
        const uint32_t then = done % PER_PHASE ? NEXT_ROWS : done % PER_FACE ? NEXT_PHASE : last ? RESTART : NEXT_FACE;
        const uint32_t release = (last ? THEN_RELEASE : 0) | (done % PER_STEP ? 0 : RELEASE_B);
        TTI_MVMUL(release, 0, then, dst_row(FIRST_POSITION + (done - 1) % PER_PHASE * EIGHT, (done - 1) / PER_FACE % FACES));
    }
}
template <uint32_t ROWS, uint32_t STEPS>
ALWI void multiply_tile() {
    if constexpr (ROWS > BLOCK) {
        multiply_rows<BLOCK, STEPS, 0, 0>(), multiply_rows<BLOCK, STEPS, BLOCK, RELEASE_A>();
    } else {
        multiply_rows<ROWS, STEPS, 0, RELEASE_A>();
    }
}
template <uint32_t ROWS>
ALWI void add_bias() { multiply_tile<ROWS, 1>(); }

// All taps are alike here, so they make one loop, unless each ends in a tile that is half empty.
template <uint32_t ROWS, uint32_t STEPS, uint32_t... TAPS>
ALWI void add_taps() {
    constexpr uint32_t ROUNDS = STEPS % STEPS_PER_TILE ? sizeof...(TAPS) : 1;
    constexpr uint32_t TILES = STEPS / STEPS_PER_TILE * sizeof...(TAPS) / ROUNDS;
    // About 64 instructions for each turn of the loop, so that they stay in the instruction cache.
    constexpr uint32_t UNROLLED = ROWS * PHASES > 64 ? 1 : 128 / (ROWS * PHASES);
#pragma GCC unroll 1
    for (uint32_t round = 0; round < ROUNDS; ++round) {
#pragma GCC unroll 1
        for (uint32_t turn = 0; turn < TILES / UNROLLED; ++turn) {
#pragma GCC unroll 16
            for (uint32_t tile = 0; tile < UNROLLED; ++tile) multiply_tile<ROWS, STEPS_PER_TILE>();
        }
#pragma GCC unroll 1
        for (uint32_t tile = 0; tile < TILES % UNROLLED; ++tile) multiply_tile<ROWS, STEPS_PER_TILE>();
        if constexpr (STEPS % STEPS_PER_TILE) multiply_tile<ROWS, 1>();
    }
}

// The vector unit's part, on `count` tiles of which the first ROWS positions matter.
template <uint32_t ROWS>
__attribute__((noinline)) void activate_tiles(uint32_t first, uint32_t count) { ACTIVATION }

template <uint32_t ROWS>
ALWI void activate() {
    if constexpr (ROWS >= 32) activate_tiles<32>(0, ROWS / 32 * BLOCK_TILES);
    if constexpr (ROWS % 32) activate_tiles<ROWS % 32>(ROWS / 32 * BLOCK_TILES, BLOCK_TILES);
}
// To the block that begins at this tile of Dst.
template <uint32_t ROWS, uint32_t FIRST_TILE = 0>
ALWI void add_residual() {
    constexpr uint32_t PER_FACE = ROWS / EIGHT, ADD_TO_DST = 1;
    math::set_dst_write_addr<DstTileShape::Tile32x32, UnpackDestination::SrcRegs>(FIRST_TILE);
    TTI_STALLWAIT(p_stall::STALL_MATH, p_stall::WAIT_SFPU);
#pragma GCC unroll 32
    for (uint32_t done = 1; done <= FACES * PER_FACE; ++done) {
        const uint32_t release = done % PER_FACE ? 0 : done == FACES * PER_FACE ? RELEASE_A | RELEASE_B : RELEASE_A;
        const uint32_t row = dst_row((done - 1) % PER_FACE * EIGHT, (done - 1) / PER_FACE);
        TTI_ELWADD(release, ADD_TO_DST, 0, done % PER_FACE ? NEXT_ROWS : RESTART, row);
        if (done % PER_FACE) TTI_INCRWC(0, 0, 0, EIGHT);  // SrcA's next rows
    }
}
// A gated block is two tiles at most. The gate goes to the other two, which are empty, and the vector unit multiplies.
template <uint32_t ROWS>
ALWI void multiply_by_gate() {
    constexpr uint32_t GATE = TILES_IN_DST / 2, IN_PLACE = ADDR_MOD_3, ZERO = 9;
    add_residual<ROWS, GATE>();
    _llk_math_eltwise_sfpu_start_(0);
#pragma GCC unroll 1
    for (uint32_t row = 0; row < (ROWS + 31) / 32 * BLOCK; row += EIGHT) {
        if (row / 32 * FACE + row % FACE < ROWS) {
#pragma GCC unroll 2
            for (uint32_t at = 0; at < EIGHT; at += 4) {  // Two groups take turns, as in activations.cpp.
                TTI_SFPLOAD(0, 0, IN_PLACE, at); TTI_SFPLOAD(2, 0, IN_PLACE, GATE * BLOCK + at);
                TTI_SFPLOAD(1, 0, IN_PLACE, at + 2); TTI_SFPLOAD(3, 0, IN_PLACE, GATE * BLOCK + at + 2);
                TTI_SFPMAD(0, 2, ZERO, 0, 0); TTI_SFPMAD(1, 3, ZERO, 1, 0);
                TTI_SFPSTORE(0, 0, IN_PLACE, at); TTI_SFPSTORE(1, 0, IN_PLACE, at + 2);
            }
        }
        TTI_INCRWC(0, EIGHT, 0, 0);
    }
    _llk_math_eltwise_sfpu_done_();
}
}  // namespace matrix
#endif

#ifdef TRISC_PACK
namespace packing {
// Each of the four packers writes one tile of Dst, which is a piece of a strip, and has registers of its own.
constexpr uint32_t ADDRESSES[] = {THCON_SEC0_REG1_L1_Dest_addr_ADDR32, THCON_SEC0_REG8_L1_Dest_addr_ADDR32, THCON_SEC1_REG1_L1_Dest_addr_ADDR32, THCON_SEC1_REG8_L1_Dest_addr_ADDR32};
constexpr uint32_t SECTIONS[] = {THCON_SEC0_REG1_Exp_section_size_ADDR32, THCON_SEC0_REG8_Exp_section_size_ADDR32, THCON_SEC1_REG1_Exp_section_size_ADDR32, THCON_SEC1_REG8_Exp_section_size_ADDR32};
constexpr uint32_t ADDRESS = p_gpr_pack::OUTPUT_ADDR, SECTION = p_gpr_pack::TMP0;  // registers of the scalar unit
constexpr uint32_t AT_A_TIME = PIECE % FACE ? EIGHT : FACE, BACK_TO_ROW_0 = ADDR_MOD_2, ALL_PACKERS = 0b1111;

// Only the first four weights of the bias are not zero, so only four values of a row have to be ones.
ALWI void write_ones() {
    constexpr uint32_t FOUR_EXPONENTS = 0x7F7F7F7F, FOUR_MANTISSAS = 0x40404040;
    const auto words = reinterpret_cast<volatile uint32_t*>(get_local_cb_interface(STRIPS).fifo_wr_ptr * 16);
    for (uint32_t row = 0; row < BLOCK; row += 4) words[row / 4] = FOUR_EXPONENTS;
    for (uint32_t row = 0; row < BLOCK; ++row) words[(EXPONENTS + row) * 4] = FOUR_MANTISSAS;
}
template <uint32_t PACKER>
ALWI void read_own_tile() {
    TTI_SETDMAREG(0, PACKER * BLOCK, 0, LO_16(p_gpr_pack::DEST_OFFSET_LO + PACKER));
    TTI_SETDMAREG(0, DEST_REGISTER_HALF_SIZE + PACKER * BLOCK, 0, LO_16(p_gpr_pack::DEST_OFFSET_HI + PACKER));
}
ALWI void begin_strips() {
    constexpr uint32_t FORMAT = PACKED ? BFLOAT8 : BFLOAT16, Z_AND_W = 0b0011;
    if constexpr (PACKED || WIDE) packer::reconfig_packer_data_format<true>(FORMAT, FORMAT);
    TTI_STALLWAIT(p_stall::STALL_TDMA | p_stall::STALL_THCON, p_stall::PACK);
    read_own_tile<0>(), read_own_tile<1>(), read_own_tile<2>(), read_own_tile<3>();
    packer::select_packer_dest_registers<DstSync::SyncHalf>();
    TTI_SETADCXX(p_setadc::PAC, AT_A_TIME * FACE - 1, 0);
    TTI_SETADCZW(p_setadc::PAC, 0, 0, 0, 0, Z_AND_W);
    TTI_SETDMAREG(0, 0, 0, LO_16(SECTION));
}
// The length of the strip that begins at this row.
ALWI uint32_t length_at(uint32_t row) {
#define STRIPS_OF(FROM, STRIDE, COUNT, LENGTH, TO) if (row < TO / ROW + COUNT * LENGTH) return LENGTH;
    ALL_STRIPS
#undef STRIPS_OF
    return 0;
}
// Gives each packer in turn the next piece. Those that find none left write zeros behind the strips.
struct Pieces {
    const uint32_t strips = get_local_cb_interface(STRIPS).fifo_wr_ptr - HEADER;
    uint32_t row = 0, end_of_strip = length_at(0);

    // A packer writes a packed piece's exponents at its address, and its mantissas a "section" further on.
    template <uint32_t PACKER>
    ALWI void give_to() {
        const uint32_t address = strips + (PACKED ? (BLOCK + row) / FACE : row * ROW);
        TT_SETDMAREG(0, LOWER_HALFWORD(address), 0, LO_16(ADDRESS));
        TT_SETDMAREG(0, UPPER_HALFWORD(address), 0, HI_16(ADDRESS));
        TTI_REG2FLOP(1, 0, 0, 0, ADDRESSES[PACKER] - THCON_CFGREG_BASE_ADDR32, ADDRESS);
        if constexpr (PACKED) {
            TT_SETDMAREG(0, EXPONENTS + (BLOCK + row) - (BLOCK + row) / FACE, 0, HI_16(SECTION));
            TTI_REG2FLOP(1, 0, 0, 0, SECTIONS[PACKER] - THCON_CFGREG_BASE_ADDR32, SECTION);
        }
        if (row + PIECE >= end_of_strip) row = end_of_strip, end_of_strip += length_at(row);
        else row = row + 2 * PIECE < end_of_strip ? row + PIECE : end_of_strip - PIECE;
    }
};
ALWI void write_strips() {
    Pieces pieces;
#pragma GCC unroll 1
    for (uint32_t done = 0; done < PIECES; done += TILES_IN_DST) {
        pieces.give_to<0>(), pieces.give_to<1>(), pieces.give_to<2>(), pieces.give_to<3>();
        tile_regs_wait();
#pragma GCC unroll 8
        for (uint32_t row = 0; row < PIECE; row += AT_A_TIME) {
            TTI_SETADC(p_setadc::PAC, p_setadc::CH_0, p_setadc::SET_Y, row);
            TTI_PACR(BACK_TO_ROW_0, 0, ALL_PACKERS, 0, 0, 0, row + AT_A_TIME == PIECE);
        }
        tile_regs_release();  // This waits for the packers, so the next addresses cannot reach these pieces.
    }
}
ALWI void end_strips() {
    cb_push_back(STRIPS, 1);
    if constexpr (PACKED || WIDE) packer::reconfig_packer_data_format<true>(pack_src_format[RESULTS], pack_dst_format[RESULTS]);
    llk_init_packer_dest_offset_registers<PackMode::Untilize>(RESULTS);
    TTI_SETADCXX(p_setadc::PAC, FACE - 1, 0);
    if constexpr (RELU) pack_relu_config(ReluConfig::zero());
    reserve_results();
}
ALWI void end_band() {
    push_results();
    if constexpr (RELU) pack_relu_config(ReluConfig::none());
}
}  // namespace packing
#endif
}  // namespace bands
