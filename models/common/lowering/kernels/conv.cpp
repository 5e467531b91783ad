// The direct conv's arithmetic, for Wormhole. `planner/direct.py` explains bands, slots, strips and taps.
//
// Per band, the gathered pixels are first cut into strips of 16 channels. Any 64 neighbouring slots of a strip are
// then one operand of the matrix unit, so a tap is only an address and no window is ever copied. The weights come
// in quads of four 16x16 faces. A block, up to 64 slots by 64 channels, is summed whole in float32.
//
// The generated header gives the sizes, and lists: CUTS (all that is gathered), SUMS (all taps), STEPS (activation).
#include "api/compute/common.h"
#include "api/compute/compute_kernel_hw_startup.h"
#include "api/compute/pack_untilize.h"
#include "api/compute/reconfig_data_format.h"

namespace conv {
using namespace ckernel;
enum Buffers { GATHERED, WEIGHTS, STRIPS, RESULTS };

constexpr uint32_t FACES = 2 * BLOCK_TILES, STEPS_PER_QUAD = 4 / FACES, SECTION = 4;
constexpr uint32_t ROW = 2, TILE = 64 * ROW;  // in the hardware's addresses, which count 16 bytes

#ifdef TRISC_UNPACK
constexpr uint32_t ADDRESS = p_gpr_unpack::TMP0, SPARE = p_gpr_unpack::TMP1, STEP = p_gpr_unpack::TILE_SIZE_A;
constexpr uint32_t BASE_A = THCON_SEC0_REG3_Base_address_ADDR32, BASE_B = THCON_SEC1_REG3_Base_address_ADDR32;
constexpr uint32_t ZEROS = MEM_ZEROS_BASE / 16 - 1;
uint32_t weights, strips, quads, awaited;  // `awaited` counts the stream that has been waited for

ALWI void set(uint32_t gpr, uint32_t value) {
    TT_SETDMAREG(0, LOWER_HALFWORD(value), 0, LO_16(gpr));
    TT_SETDMAREG(0, UPPER_HALFWORD(value), 0, HI_16(gpr));
}
template <uint32_t REGISTER, uint32_t GPR = SPARE>
ALWI void configure(uint32_t value) {
    set(GPR, value);
    TTI_REG2FLOP(1, 0, 0, 0, REGISTER - THCON_CFGREG_BASE_ADDR32, GPR);
    TTI_DMANOP;
}
template <uint32_t SOURCE, uint32_t ADVANCE = 0>
ALWI void unpack() { TTI_UNPACR(SOURCE, ADVANCE, 0, 0, 0, 1, 1, p_unpacr::RAREFYB_DISABLE, 0, 0, 0, 0, 1); }

ALWI void next_a() {
    unpack<SrcA>();
    TTI_ADDDMAREG(0, ADDRESS, ADDRESS, STEP);
    TTI_REG2FLOP(1, 0, 0, 0, BASE_A - THCON_CFGREG_BASE_ADDR32, ADDRESS);
    TTI_NOP;
}
ALWI void point_b(uint32_t address) {
    configure<BASE_B>(address);
    TTI_SETADCXY(p_setadc::UNP_B, 0, 0, 0, 0, 0b0010);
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
ALWI void await(uint32_t count) {
    if (awaited < STREAM) cb_wait_front(WEIGHTS, ((awaited += count * QUAD) + PAGE - 1) / PAGE);
}

ALWI void start() {
    weights = get_local_cb_interface(WEIGHTS).fifo_rd_ptr - 1, strips = get_local_cb_interface(STRIPS).fifo_rd_ptr - 1;
    awaited = ONES;
    // The start-up code configured the unpackers with RISC-V stores, which Tensix instructions can overtake.
    TTI_STALLWAIT(p_stall::STALL_UNPACK | p_stall::STALL_THCON | p_stall::STALL_CFG, p_stall::TRISC_CFG);
    TTI_SETADCZW(p_setadc::UNP_AB, 0, 0, 0, 0, 0b1111);
    TTI_SETADCXX(p_setadc::UNP_A, 1023, 0);
}
ALWI void begin_cuts() {
    point_b(ZEROS);
    TTI_SETADCXX(p_setadc::UNP_B, 127, 0);
    unpack<SrcB>();
    cb_wait_front(GATHERED, 1);
}
template <uint32_t FROM, uint32_t STRIDE, uint32_t COUNT, uint32_t LENGTH, uint32_t TO>
ALWI void cut() {
    format_a(GATHERED, STRIDE);
    set(STEP, 64 * STRIDE);
    for (uint32_t strip = 0; strip < COUNT; ++strip) {
        configure<BASE_A, ADDRESS>(get_local_cb_interface(GATHERED).fifo_rd_ptr - 1 + FROM + strip * ROW);
        for (uint32_t slot = 0; slot < LENGTH; slot += 64) next_a();
    }
}
ALWI void end_cuts() {
    cb_pop_front(GATHERED, 1);
    format_a(WEIGHTS, 0);
    set(STEP, QUAD);
    cb_wait_front(STRIPS, 1);
}
template <uint32_t COUNT, uint32_t PLANE, uint32_t... TAPS>
ALWI void sum(uint32_t slot) {
    static constexpr uint32_t taps[] = {TAPS...};
    constexpr uint32_t NEXT_PLANE = 0b0100;
    // A step moves on by one X dimension, which is made a whole plane.
    TTI_STALLWAIT(p_stall::STALL_CFG, p_stall::UNPACK1);
    cfg_reg_rmw_tensix<THCON_SEC1_REG0_TileDescriptor_ADDR32, 16, 0xffff0000>(PLANE * 16);
    for (const uint32_t tap : taps) {
        await((COUNT + STEPS_PER_QUAD - 1) / STEPS_PER_QUAD);
        point_b(strips + tap + slot * ROW);
#pragma GCC unroll 4
        for (uint32_t quad = 0; quad < COUNT / STEPS_PER_QUAD; ++quad) {
            unpack<SrcB, NEXT_PLANE>();
            next_a();
            if constexpr (STEPS_PER_QUAD == 2) unpack<SrcB, NEXT_PLANE>();
        }
        if constexpr (COUNT % STEPS_PER_QUAD) unpack<SrcB>(), next_a();
    }
}
template <uint32_t ROWS>
ALWI void block(uint32_t slot, uint32_t column) {
    TTI_SETADCXX(p_setadc::UNP_B, ROWS * 16 - 1, 0);
    if (RESIDUAL || column == 0) configure<BASE_A, ADDRESS>(weights + ONES + column * COLUMN_QUADS * QUAD);
    if constexpr (BIAS) await(1), point_b(weights), unpack<SrcB>(), next_a();
#define SUM(...) sum<__VA_ARGS__>(slot);
    SUMS
    if constexpr (RESIDUAL) {
        configure<BASE_A>(ZEROS);
        TTI_SETADCXX(p_setadc::UNP_A, 127, 0);
        unpack<SrcA>();
        TTI_SETADCXX(p_setadc::UNP_A, 1023, 0);
        for (uint32_t face = column * FACES; face < (column + 1) * FACES; ++face) {
            point_b(strips + RESIDUAL + (face * SLOTS + slot) * ROW), unpack<SrcB>();
        }
    }
}
ALWI void end_band() { cb_pop_front(STRIPS, 1); }
ALWI void finish() {
    format_a(GATHERED, 0);
    TTI_SETADCXY(p_setadc::UNP_AB, 0, 0, 0, 0, 0b1111);
}
#endif

#ifdef TRISC_MATH
constexpr uint32_t NEXT_ROWS = ADDR_MOD_0, NEXT_FACE = ADDR_MOD_1, RESTART = ADDR_MOD_2, OTHER = ADDR_MOD_3;
constexpr uint32_t CLEAR_A = 1, CLEAR_B = 2;

ALWI void acquire() {
    tile_regs_acquire();
    math::set_dst_write_addr<DstTileShape::Tile32x32, UnpackDestination::SrcRegs>(0);
}
// The result is laid out as ordinary tiles, which the packer can untilize.
constexpr uint32_t place(uint32_t row, uint32_t face) {
    return (row / 32 * BLOCK_TILES + face / 2) * 64 + (row / 16 % 2 * 2 + face % 2) * 16 + row % 16;
}
ALWI void start() {
    addr_mod_t{.srcb = {.incr = 8}}.set(NEXT_ROWS);
    addr_mod_t{.srca = {.incr = 16}, .srcb = {.clr = 1}, .fidelity = {.clr = 1}}.set(NEXT_FACE);
    addr_mod_t{.srca = {.clr = 1}, .srcb = {.clr = 1}, .fidelity = {.clr = 1}}.set(RESTART);
    TTI_SETC16(CLR_DVALID_SrcA_Disable_ADDR32, 0);
    math::reset_counters(p_setrwc::SET_ABD_F);
    ONCE
}
ALWI void begin_cuts() {
    addr_mod_t{.srca = {.incr = 8}}.set(OTHER);
    const auto section = [](uint32_t tiles) __attribute__((always_inline)) {
        acquire();
#pragma GCC unroll 32
        for (uint32_t row = 0; row < 64 * tiles; row += 8) {
            TTI_ELWADD(row % 64 == 56 ? CLEAR_A : 0, 0, 0, row % 64 == 56 ? RESTART : OTHER, row);
        }
        tile_regs_commit();
    };
    for (uint32_t full = 0; full < CUT_TILES / SECTION; ++full) section(SECTION);
    if constexpr (CUT_TILES % SECTION) section(CUT_TILES % SECTION);
    TTI_SETRWC(p_setrwc::CLR_B, 0, 0, 0, 0, p_setrwc::SET_ABD_F);
    addr_mod_t{.srcb = {.clr = 1}, .fidelity = {.incr = 1}}.set(OTHER);
}
template <uint32_t...>
ALWI void cut() {}
ALWI void end_cuts() {}

template <uint32_t ROWS, uint32_t COUNT>
ALWI void quad() {
    constexpr uint32_t PHASE = ROWS / 8, FACE = PHASE * PHASES, STEP = FACE * FACES;
#pragma GCC unroll 128
    for (uint32_t n = 1; n <= COUNT * STEP; ++n) {
        const bool last = n == COUNT * STEP;
        const uint32_t then = n % PHASE ? NEXT_ROWS : n % FACE ? OTHER : last ? RESTART : NEXT_FACE;
        TTI_MVMUL((last ? CLEAR_A : 0) | (n % STEP ? 0 : CLEAR_B), 0, then, place((n - 1) % PHASE * 8, (n - 1) / FACE % FACES));
    }
}
template <uint32_t ROWS, uint32_t COUNT, uint32_t PLANE, uint32_t... TAPS>
ALWI void sum() {
    constexpr uint32_t WHOLE = COUNT / STEPS_PER_QUAD, RUN = ROWS * PHASES > 64 ? 1 : 128 / (ROWS * PHASES);
    constexpr uint32_t ROUNDS = COUNT % STEPS_PER_QUAD ? sizeof...(TAPS) : 1, QUADS = WHOLE * sizeof...(TAPS) / ROUNDS;
#pragma GCC unroll 1
    for (uint32_t round = 0; round < ROUNDS; ++round) {
#pragma GCC unroll 1
        for (uint32_t run = 0; run < QUADS / RUN; ++run) {
#pragma GCC unroll 16
            for (uint32_t n = 0; n < RUN; ++n) quad<ROWS, STEPS_PER_QUAD>();
        }
#pragma GCC unroll 1
        for (uint32_t n = 0; n < QUADS % RUN; ++n) quad<ROWS, STEPS_PER_QUAD>();
        if constexpr (COUNT % STEPS_PER_QUAD) quad<ROWS, 1>();
    }
}
template <uint32_t ROWS>
__attribute__((noinline)) void activate(uint32_t first, uint32_t count) { STEPS }

template <uint32_t ROWS>
ALWI void block(uint32_t, uint32_t) {
    acquire();
    if constexpr (BIAS) quad<ROWS, 1>();
#define SUM(...) sum<ROWS, __VA_ARGS__>();
    SUMS
    if constexpr (ACTIVATES && ROWS >= 32) activate<32>(0, ROWS / 32 * BLOCK_TILES);
    if constexpr (ACTIVATES && ROWS % 32) activate<ROWS % 32>(ROWS / 32 * BLOCK_TILES, BLOCK_TILES);
    if constexpr (RESIDUAL) {
        math::set_dst_write_addr<DstTileShape::Tile32x32, UnpackDestination::SrcRegs>(0);
        TTI_STALLWAIT(p_stall::STALL_MATH, p_stall::WAIT_SFPU);
        constexpr uint32_t FACE = ROWS / 8;
#pragma GCC unroll 32
        for (uint32_t n = 1; n <= FACES * FACE; ++n) {
            const uint32_t clear = n % FACE ? 0 : n == FACES * FACE ? CLEAR_A | CLEAR_B : CLEAR_B;
            TTI_ELWADD(clear, 1, 0, n % FACE ? NEXT_ROWS : RESTART, place((n - 1) % FACE * 8, (n - 1) / FACE));
        }
    }
    tile_regs_commit();
}
ALWI void end_band() {}
ALWI void finish() {}
#endif

#ifdef TRISC_PACK
uint32_t packed;  // tiles of this band's strips

// As for the unpackers: the start-up code's RISC-V stores must have landed.
ALWI void start() { TTI_STALLWAIT(p_stall::STALL_PACK | p_stall::STALL_THCON | p_stall::STALL_CFG, p_stall::TRISC_CFG); }
ALWI void begin_cuts() { packed = 0; }
// A strip's last tile runs on into the next strip, which then overwrites that part.
template <uint32_t FROM, uint32_t STRIDE, uint32_t COUNT, uint32_t LENGTH, uint32_t TO>
ALWI void cut() {
    uint32_t strip = get_local_cb_interface(STRIPS).fifo_wr_ptr - 1 + TO, tile = packed;
    for (const uint32_t end = strip + COUNT * LENGTH * ROW; strip != end; strip += LENGTH * ROW) {
        for (uint32_t address = strip; address < strip + LENGTH * ROW; address += TILE) {
            if (tile == 0) tile_regs_wait();
            TT_SETADC(p_setadc::PAC, p_setadc::CH_0, p_setadc::SET_W, tile);
            packer::program_packer_destination(address, false);
            TTI_MOP(1, 0, 0);
            if (++tile == SECTION) tile = 0, tile_regs_release();
        }
        // Nothing orders the four packers' writes, so the part that is to be overwritten must land first.
        if constexpr (LENGTH % 64) TTI_STALLWAIT(p_stall::STALL_PACK, p_stall::PACK);
    }
    packed = tile;
}
ALWI void end_cuts() {
    if constexpr (CUT_TILES % SECTION) tile_regs_release();
    cb_push_back(STRIPS, 1);
    llk_pack_untilize_init<BLOCK_TILES, ROW_TILES>(RESULTS);
    llk_init_packer_dest_offset_registers<PackMode::Untilize>(RESULTS);
    if constexpr (RELU) pack_relu_config(ReluConfig::zero());
    cb_reserve_back(RESULTS, 1);
}
template <uint32_t ROWS>
ALWI void block(uint32_t slot, uint32_t column) {
    constexpr uint32_t PITCH = ROW_TILES * 2 * ROW;
    const uint32_t corner = get_local_cb_interface(RESULTS).fifo_wr_ptr - 1 + slot * PITCH + column * FACES * ROW;
    tile_regs_wait();
    for (uint32_t row = 0; row < ROWS; row += 32) {
        _llk_pack_untilize_<BLOCK_TILES, ROW_TILES>(corner + row * PITCH, pack_dst_format[RESULTS], 16, row / 32 * BLOCK_TILES);
    }
    tile_regs_release();
}
ALWI void end_band() {
    cb_push_back(RESULTS, 1);
    if constexpr (RELU) pack_relu_config(ReluConfig::none());
    llk_init_packer_dest_offset_registers<PackMode::Default>(STRIPS);
    llk_pack_init(STRIPS);
}
ALWI void finish() {}
#endif

template <uint32_t ROWS>
ALWI void blocks(uint32_t slot) {
#pragma GCC unroll 1
    for (uint32_t column = 0; column < ROW_TILES / BLOCK_TILES; ++column) block<ROWS>(slot, column);
}
}  // namespace conv

void kernel_main() {
    using namespace conv;
    if (get_absolute_logical_y() * COLUMNS + get_absolute_logical_x() >= get_common_arg_val<uint32_t>(1)) return;
    compute_kernel_hw_startup(GATHERED, STRIPS, RESULTS);
    start();
    for (uint32_t band = get_common_arg_val<uint32_t>(0); band; --band) {
        begin_cuts();
#define CUT(...) cut<__VA_ARGS__>();
        CUTS
        end_cuts();
#pragma GCC unroll 1
        for (uint32_t slot = 0; slot + 64 <= SLOTS; slot += 64) blocks<64>(slot);
        if constexpr (SLOTS % 64) blocks<SLOTS % 64 ? SLOTS % 64 : 64>(SLOTS / 64 * 64);
        end_band();
    }
    finish();
}
