// Wormhole's primitives for conv.cpp. Instructions and registers are those of Tenstorrent's ISA documentation.
//
// The matrix unit multiplies 8 rows of SrcB, which are positions, by a 16x16 face of SrcA, which are weights, and adds
// the product to 8 rows of Dst. The unpackers fill one bank of SrcA and SrcB while the matrix unit reads the other.
#include "api/compute/common.h"
#include "api/compute/compute_kernel_hw_startup.h"
#include "api/compute/pack_untilize.h"
#include "api/compute/reconfig_data_format.h"

namespace conv {
using namespace ckernel;
enum Buffers { GATHERED, WEIGHTS, STRIPS, RESULTS };

constexpr uint32_t FACE = 16;   // channels of a step, and rows of a face
constexpr uint32_t BLOCK = 64;  // rows of a bank of SrcA or SrcB
constexpr uint32_t EIGHT = 8;   // rows that one instruction of the matrix unit takes
constexpr uint32_t FACES = 2 * BLOCK_TILES;        // of output channels, in a block
constexpr uint32_t STEPS_PER_TILE = 4 / FACES;     // A tile of weights is four faces.
constexpr uint32_t TILES_IN_DST = 4;               // in the half that the matrix unit has while the packer has the other
constexpr uint32_t ROW = 2, TILE = BLOCK * ROW;    // lengths of bfloat16, in addresses, which count 16 bytes

#ifdef TRISC_UNPACK
namespace unpacking {
// Registers of the scalar unit: SrcA's address, how far that moves on after each tile, and one for anything else.
constexpr uint32_t ADDRESS = p_gpr_unpack::TMP0, ADVANCE = p_gpr_unpack::TILE_SIZE_A, SPARE = p_gpr_unpack::TMP1;
constexpr uint32_t BASE_A = THCON_SEC0_REG3_Base_address_ADDR32, BASE_B = THCON_SEC1_REG3_Base_address_ADDR32;
// An unpacker skips a header of one address, which our data does not have.
constexpr uint32_t HEADER = 1, ZEROS = MEM_ZEROS_BASE / 16 - HEADER;
uint32_t weights, strips;  // their addresses
uint32_t awaited;          // the length of the weights that have been waited for

ALWI void set(uint32_t gpr, uint32_t value) {
    TT_SETDMAREG(0, LOWER_HALFWORD(value), 0, LO_16(gpr));
    TT_SETDMAREG(0, UPPER_HALFWORD(value), 0, HI_16(gpr));
}
// Writes an unpacker's register in order with its instructions, as a RISC-V store would not.
template <uint32_t REGISTER, uint32_t GPR = SPARE>
ALWI void configure(uint32_t value) {
    set(GPR, value);
    TTI_REG2FLOP(1, 0, 0, 0, REGISTER - THCON_CFGREG_BASE_ADDR32, GPR);
    TTI_DMANOP;
}
// Fills a bank and hands it to the matrix unit. THEN says which of the unpacker's counters move on.
template <uint32_t SOURCE, uint32_t THEN = 0>
ALWI void unpack() { TTI_UNPACR(SOURCE, THEN, 0, 0, 0, 1, 1, p_unpacr::RAREFYB_DISABLE, 0, 0, 0, 0, 1); }

template <uint32_t UNPACKER, uint32_t ROWS>
ALWI void rows_per_unpack() { TTI_SETADCXX(UNPACKER, ROWS * FACE - 1, 0); }

ALWI void unpack_next_a() {
    unpack<SrcA>();
    TTI_ADDDMAREG(0, ADDRESS, ADDRESS, ADVANCE);
    TTI_REG2FLOP(1, 0, 0, 0, BASE_A - THCON_CFGREG_BASE_ADDR32, ADDRESS);
    TTI_NOP;
}
ALWI void point_b(uint32_t address) {
    constexpr uint32_t Y_COUNTER = 0b0010;
    configure<BASE_B>(address);
    TTI_SETADCXY(p_setadc::UNP_B, 0, 0, 0, 0, Y_COUNTER);
}
// With a stride, SrcA takes 16 values from each of 64 pixels.
ALWI void format_a(uint32_t buffer, uint32_t stride) {
    unpack_config_u config = {0};
    config.f.out_data_format = unpack_dst_format[buffer];
    config.f.throttle_mode = 2;
    config.f.tileize_mode = stride != 0;
    config.f.shift_amount = stride;
    TTI_STALLWAIT(p_stall::STALL_CFG | p_stall::STALL_THCON, p_stall::UNPACK);
    cfg_reg_rmw_tensix<THCON_SEC0_REG0_TileDescriptor_ADDR32, 0, 0x0f>(unpack_src_format[buffer]);
    configure<THCON_SEC0_REG2_Out_data_format_ADDR32>(config.val[0]);
}
// The first blocks start while later weights are still on their way.
ALWI void await_weights(uint32_t tiles) {
    if (awaited < STREAM) cb_wait_front(WEIGHTS, ((awaited += tiles * WEIGHT_TILE) + PAGE - 1) / PAGE);
}

ALWI void start() {
    weights = get_local_cb_interface(WEIGHTS).fifo_rd_ptr - HEADER;
    strips = get_local_cb_interface(STRIPS).fifo_rd_ptr - HEADER;
    awaited = ONES;
    // The start-up code configured the unpackers with RISC-V stores, which Tensix instructions can overtake.
    TTI_STALLWAIT(p_stall::STALL_UNPACK | p_stall::STALL_THCON | p_stall::STALL_CFG, p_stall::TRISC_CFG);
    TTI_SETADCZW(p_setadc::UNP_AB, 0, 0, 0, 0, 0b1111);
    rows_per_unpack<p_setadc::UNP_A, BLOCK>();
}
// The matrix unit copies SrcA to Dst by adding a SrcB of zeros.
ALWI void begin_strips() {
    point_b(ZEROS);
    rows_per_unpack<p_setadc::UNP_B, EIGHT>();
    unpack<SrcB>();
    cb_wait_front(GATHERED, 1);
}
template <uint32_t FROM, uint32_t STRIDE, uint32_t COUNT, uint32_t LENGTH, uint32_t TO>
ALWI void read_strips() {
    format_a(GATHERED, STRIDE);
    set(ADVANCE, BLOCK * STRIDE);
    for (uint32_t strip = 0; strip < COUNT; ++strip) {
        configure<BASE_A, ADDRESS>(get_local_cb_interface(GATHERED).fifo_rd_ptr - HEADER + FROM + strip * ROW);
        for (uint32_t position = 0; position < LENGTH; position += BLOCK) unpack_next_a();
    }
}
ALWI void end_strips() {
    cb_pop_front(GATHERED, 1);
    format_a(WEIGHTS, 0);
    set(ADVANCE, WEIGHT_TILE);
    cb_wait_front(STRIPS, 1);
}
// Each block's weights follow those of the one before, so SrcA's address is right unless a residual moved it.
template <uint32_t ROWS>
ALWI void begin_block(uint32_t channels) {
    rows_per_unpack<p_setadc::UNP_B, ROWS>();
    if (RESIDUAL || channels == 0) configure<BASE_A, ADDRESS>(weights + ONES + channels * BLOCK_WEIGHTS * WEIGHT_TILE);
}
// The bias is a first step, whose input is the ones that begin the weights.
ALWI void feed_bias() {
    await_weights(1);
    point_b(weights);
    unpack<SrcB>();
    unpack_next_a();
}
template <uint32_t STEPS, uint32_t PLANE, uint32_t... TAPS>
ALWI void feed_taps(uint32_t position) {
    static constexpr uint32_t taps[] = {TAPS...};
    constexpr uint32_t NEXT_Y = 0b0100;
    // The Y counter moves on by one X dimension, which is made a whole plane: it then counts a tap's steps.
    TTI_STALLWAIT(p_stall::STALL_CFG, p_stall::UNPACK1);
    cfg_reg_rmw_tensix<THCON_SEC1_REG0_TileDescriptor_ADDR32, 16, 0xffff0000>(PLANE * FACE);
    for (const uint32_t tap : taps) {
        await_weights((STEPS + STEPS_PER_TILE - 1) / STEPS_PER_TILE);
        point_b(strips + tap + position * ROW);
#pragma GCC unroll 4
        for (uint32_t tile = 0; tile < STEPS / STEPS_PER_TILE; ++tile) {
            unpack<SrcB, NEXT_Y>();
            unpack_next_a();
            if constexpr (STEPS_PER_TILE == 2) unpack<SrcB, NEXT_Y>();
        }
        if constexpr (STEPS % STEPS_PER_TILE) unpack<SrcB>(), unpack_next_a();
    }
}
// Here SrcA is the zeros.
ALWI void feed_residual(uint32_t position, uint32_t channels) {
    configure<BASE_A>(ZEROS);
    rows_per_unpack<p_setadc::UNP_A, EIGHT>();
    unpack<SrcA>();
    rows_per_unpack<p_setadc::UNP_A, BLOCK>();
    for (uint32_t face = channels * FACES; face < (channels + 1) * FACES; ++face) {
        point_b(strips + RESIDUAL + (face * POSITIONS + position) * ROW);
        unpack<SrcB>();
    }
}
ALWI void end_band() { cb_pop_front(STRIPS, 1); }
// The next program's start-up code does not reset these.
ALWI void finish() {
    format_a(GATHERED, 0);
    TTI_SETADCXY(p_setadc::UNP_AB, 0, 0, 0, 0, 0b1111);
}
}  // namespace unpacking
#endif

#ifdef TRISC_MATH
namespace matrix {
// Each instruction names one of four ways to move the counters on. Making strips and multiplying share the last.
constexpr uint32_t NEXT_ROWS = ADDR_MOD_0, NEXT_FACE = ADDR_MOD_1, RESTART = ADDR_MOD_2;
constexpr uint32_t NEXT_ROWS_OF_A = ADDR_MOD_3, NEXT_PHASE = ADDR_MOD_3;
// An instruction can also hand a bank back to its unpacker.
constexpr uint32_t RELEASE_A = 1, RELEASE_B = 2;

ALWI void begin_block() {
    tile_regs_acquire();
    math::set_dst_write_addr<DstTileShape::Tile32x32, UnpackDestination::SrcRegs>(0);
}
ALWI void end_block() { tile_regs_commit(); }

// A block is laid out in Dst as ordinary tiles, which the packer can untilize.
constexpr uint32_t dst_row(uint32_t position, uint32_t face) {
    return (position / 32 * BLOCK_TILES + face / 2) * BLOCK + (position / FACE % 2 * 2 + face % 2) * FACE + position % FACE;
}
ALWI void start() {
    addr_mod_t{.srcb = {.incr = EIGHT}}.set(NEXT_ROWS);
    addr_mod_t{.srca = {.incr = FACE}, .srcb = {.clr = 1}, .fidelity = {.clr = 1}}.set(NEXT_FACE);
    addr_mod_t{.srca = {.clr = 1}, .srcb = {.clr = 1}, .fidelity = {.clr = 1}}.set(RESTART);
    TTI_SETC16(CLR_DVALID_SrcA_Disable_ADDR32, 0);
    math::reset_counters(p_setrwc::SET_ABD_F);
    ACTIVATION_SET_UP
}
// All that the unpacker reads for the strips passes through Dst unchanged.
ALWI void copy_strips() {
    addr_mod_t{.srca = {.incr = EIGHT}}.set(NEXT_ROWS_OF_A);
    const auto copy = [](uint32_t tiles) __attribute__((always_inline)) {
        begin_block();
#pragma GCC unroll 32
        for (uint32_t row = 0; row < BLOCK * tiles; row += EIGHT) {
            const bool last = row % BLOCK == BLOCK - EIGHT;
            TTI_ELWADD(last ? RELEASE_A : 0, 0, 0, last ? RESTART : NEXT_ROWS_OF_A, row);
        }
        end_block();
    };
    for (uint32_t full = 0; full < STRIP_TILES / TILES_IN_DST; ++full) copy(TILES_IN_DST);
    if constexpr (STRIP_TILES % TILES_IN_DST) copy(STRIP_TILES % TILES_IN_DST);
    TTI_SETRWC(p_setrwc::CLR_B, 0, 0, 0, 0, p_setrwc::SET_ABD_F);
    addr_mod_t{.srcb = {.clr = 1}, .fidelity = {.incr = 1}}.set(NEXT_PHASE);
}

// One tile of weights, unrolled: for each step, each face of outputs and each phase, all the block's rows.
template <uint32_t ROWS, uint32_t STEPS>
ALWI void multiply_tile() {
    constexpr uint32_t PER_PHASE = ROWS / EIGHT, PER_FACE = PER_PHASE * PHASES, PER_STEP = PER_FACE * FACES;
#pragma GCC unroll 128
    for (uint32_t done = 1; done <= STEPS * PER_STEP; ++done) {
        const bool last = done == STEPS * PER_STEP;
        const uint32_t then = done % PER_PHASE ? NEXT_ROWS : done % PER_FACE ? NEXT_PHASE : last ? RESTART : NEXT_FACE;
        const uint32_t release = (last ? RELEASE_A : 0) | (done % PER_STEP ? 0 : RELEASE_B);
        TTI_MVMUL(release, 0, then, dst_row((done - 1) % PER_PHASE * EIGHT, (done - 1) / PER_FACE % FACES));
    }
}
template <uint32_t ROWS>
ALWI void add_bias() { multiply_tile<ROWS, 1>(); }

// All taps are alike here, so they make one loop, unless each ends in a tile that is half empty.
template <uint32_t ROWS, uint32_t STEPS, uint32_t PLANE, uint32_t... TAPS>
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
template <uint32_t ROWS>
ALWI void add_residual() {
    constexpr uint32_t PER_FACE = ROWS / EIGHT, ADD_TO_DST = 1;
    math::set_dst_write_addr<DstTileShape::Tile32x32, UnpackDestination::SrcRegs>(0);
    TTI_STALLWAIT(p_stall::STALL_MATH, p_stall::WAIT_SFPU);
#pragma GCC unroll 32
    for (uint32_t done = 1; done <= FACES * PER_FACE; ++done) {
        const uint32_t release = done % PER_FACE ? 0 : done == FACES * PER_FACE ? RELEASE_A | RELEASE_B : RELEASE_B;
        const uint32_t row = dst_row((done - 1) % PER_FACE * EIGHT, (done - 1) / PER_FACE);
        TTI_ELWADD(release, ADD_TO_DST, 0, done % PER_FACE ? NEXT_ROWS : RESTART, row);
    }
}
}  // namespace matrix
#endif

#ifdef TRISC_PACK
namespace packing {
constexpr uint32_t HEADER = 1;  // as for the unpackers
uint32_t next_tile;             // of Dst, while strips are written

// As for the unpackers: the start-up code's RISC-V stores must have landed.
ALWI void start() { TTI_STALLWAIT(p_stall::STALL_PACK | p_stall::STALL_THCON | p_stall::STALL_CFG, p_stall::TRISC_CFG); }
ALWI void begin_strips() { next_tile = 0; }
// A strip's last tile runs on into the next strip, which then overwrites that part.
template <uint32_t FROM, uint32_t STRIDE, uint32_t COUNT, uint32_t LENGTH, uint32_t TO>
ALWI void write_strips() {
    uint32_t strip = get_local_cb_interface(STRIPS).fifo_wr_ptr - HEADER + TO, tile = next_tile;
    for (const uint32_t end = strip + COUNT * LENGTH * ROW; strip != end; strip += LENGTH * ROW) {
        for (uint32_t address = strip; address < strip + LENGTH * ROW; address += TILE) {
            if (tile == 0) tile_regs_wait();
            TT_SETADC(p_setadc::PAC, p_setadc::CH_0, p_setadc::SET_W, tile);
            packer::program_packer_destination(address, false);
            TTI_MOP(1, 0, 0);  // one tile, as `llk_pack_init` recorded it
            if (++tile == TILES_IN_DST) tile = 0, tile_regs_release();
        }
        // Nothing orders the four packers' writes, so the part that is to be overwritten must land first.
        if constexpr (LENGTH % BLOCK) TTI_STALLWAIT(p_stall::STALL_PACK, p_stall::PACK);
    }
    next_tile = tile;
}
// From here on the packer writes rows of pixels.
ALWI void end_strips() {
    if constexpr (STRIP_TILES % TILES_IN_DST) tile_regs_release();
    cb_push_back(STRIPS, 1);
    llk_pack_untilize_init<BLOCK_TILES, ROW_TILES>(RESULTS);
    llk_init_packer_dest_offset_registers<PackMode::Untilize>(RESULTS);
    if constexpr (RELU) pack_relu_config(ReluConfig::zero());
    cb_reserve_back(RESULTS, 1);
}
template <uint32_t ROWS>
ALWI void write_block(uint32_t position, uint32_t channels) {
    constexpr uint32_t PITCH = ROW_TILES * 2 * ROW;  // of the results' pixels
    const uint32_t corner = get_local_cb_interface(RESULTS).fifo_wr_ptr - HEADER + position * PITCH + channels * FACES * ROW;
    tile_regs_wait();
    for (uint32_t row = 0; row < ROWS; row += 32) {
        _llk_pack_untilize_<BLOCK_TILES, ROW_TILES>(corner + row * PITCH, pack_dst_format[RESULTS], FACE, row / 32 * BLOCK_TILES);
    }
    tile_regs_release();
}
// And from here on tiles again, for the next band's strips.
ALWI void end_band() {
    cb_push_back(RESULTS, 1);
    if constexpr (RELU) pack_relu_config(ReluConfig::none());
    llk_init_packer_dest_offset_registers<PackMode::Default>(STRIPS);
    llk_pack_init(STRIPS);
}
}  // namespace packing
#endif
}  // namespace conv
