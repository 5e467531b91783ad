// Wormhole's primitives for the kernels that work in bands. Instructions and registers are those of Tenstorrent's ISA
// documentation. The unpackers fill one bank of SrcA and SrcB while the matrix unit reads the other, and the matrix unit
// fills one half of Dst while the packers read the other.
#include "api/compute/common.h"
#include "api/compute/compute_kernel_hw_startup.h"
#include "api/compute/eltwise_unary/eltwise_unary.h"
#include "api/compute/pack_untilize.h"
#include "api/compute/reconfig_data_format.h"

namespace bands {
using namespace ckernel;
enum Buffers { GATHERED, RESULTS, SCRATCH, ALSO_GATHERED, ALSO_RESULTS, STRIPS, WEIGHTS };  // as in data.cpp

constexpr uint32_t FACE = 16;         // channels of a step, and rows of a face
constexpr uint32_t BLOCK = 64;        // rows of a bank of SrcA or SrcB
constexpr uint32_t EIGHT = 8;         // rows that one instruction of the matrix unit takes
constexpr uint32_t TILES_IN_DST = 4;  // in one half
constexpr uint32_t ROW = 2, TILE = BLOCK * ROW;  // lengths of bfloat16, in addresses, which count 16 bytes
constexpr uint32_t HEADER = 1;                   // Unpackers and packers skip one address, which our data does not have.

enum Arguments { BANDS, BUSY_COLUMNS, BUSY_CORES, EARLY_PAGES, EARLY_WEIGHTS };
ALWI uint32_t argument(Arguments which) { return get_common_arg_val<uint32_t>(which); }

ALWI uint32_t own_bands() {
    const uint32_t x = get_absolute_logical_x(), core = get_absolute_logical_y() * COLUMNS + x;
    return x < argument(BUSY_COLUMNS) && core < argument(BUSY_CORES) ? argument(BANDS) : 0;
}

#ifdef TRISC_UNPACK
namespace unpacking {
// Registers of the scalar unit: SrcA's address, how far that moves on after each tile, and one for anything else.
constexpr uint32_t ADDRESS = p_gpr_unpack::TMP0, ADVANCE = p_gpr_unpack::TILE_SIZE_A, SPARE = p_gpr_unpack::TMP1;
constexpr uint32_t BASE_A = THCON_SEC0_REG3_Base_address_ADDR32, BASE_B = THCON_SEC1_REG3_Base_address_ADDR32;
constexpr uint32_t ZEROS = MEM_ZEROS_BASE / 16 - HEADER;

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

ALWI void advance_a() {
    TTI_ADDDMAREG(0, ADDRESS, ADDRESS, ADVANCE);
    TTI_REG2FLOP(1, 0, 0, 0, BASE_A - THCON_CFGREG_BASE_ADDR32, ADDRESS);
    TTI_NOP;
}
ALWI void unpack_next_a() { unpack<SrcA>(), advance_a(); }
ALWI void point_b(uint32_t address) {
    constexpr uint32_t Y_COUNTER = 0b0010;
    configure<BASE_B>(address);
    TTI_SETADCXY(p_setadc::UNP_B, 0, 0, 0, 0, Y_COUNTER);
}
// With a stride, SrcA takes 16 values from each pixel. Throttled to 16 bytes a clock, it leaves SrcB the full 64, where
// they would otherwise get half each.
ALWI void format_a(uint32_t buffer, uint32_t stride, bool throttled = false) {
    unpack_config_u config = {0};
    config.f.out_data_format = unpack_dst_format[buffer];
    config.f.throttle_mode = throttled ? 0 : 2;
    config.f.tileize_mode = stride != 0;
    config.f.shift_amount = stride;
    TTI_STALLWAIT(p_stall::STALL_CFG | p_stall::STALL_THCON, p_stall::UNPACK);
    cfg_reg_rmw_tensix<THCON_SEC0_REG0_TileDescriptor_ADDR32, 0, 0x0f>(unpack_src_format[buffer]);
    configure<THCON_SEC0_REG2_Out_data_format_ADDR32>(config.val[0]);
}

ALWI void start() {
    // The start-up code configured the unpackers with RISC-V stores, which Tensix instructions can overtake.
    TTI_STALLWAIT(p_stall::STALL_UNPACK | p_stall::STALL_THCON | p_stall::STALL_CFG, p_stall::TRISC_CFG);
    TTI_SETADCZW(p_setadc::UNP_AB, 0, 0, 0, 0, 0b1111);
}
// The matrix unit copies SrcA to Dst by adding a SrcB of zeros.
ALWI void feed_zeros() {
    point_b(ZEROS);
    rows_per_unpack<p_setadc::UNP_B, EIGHT>();
    unpack<SrcB>();
}
ALWI uint32_t gathered() { return get_local_cb_interface(GATHERED).fifo_rd_ptr - HEADER; }
ALWI void await_gathered() { cb_wait_front(GATHERED, 1), cb_wait_front(ALSO_GATHERED, 1); }
ALWI void release_gathered() { cb_pop_front(GATHERED, 1), cb_pop_front(ALSO_GATHERED, 1); }
// The next program's start-up code does not reset these.
ALWI void finish() {
    format_a(GATHERED, 0);
    TTI_SETADCXY(p_setadc::UNP_AB, 0, 0, 0, 0, 0b1111);
}
}  // namespace unpacking
#endif

#ifdef TRISC_MATH
namespace matrix {
// Each instruction names one of four ways to move the counters on. The fourth has several uses.
constexpr uint32_t NEXT_ROWS = ADDR_MOD_0, NEXT_FACE = ADDR_MOD_1, RESTART = ADDR_MOD_2, NEXT_ROWS_OF_A = ADDR_MOD_3;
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
}
ALWI void begin_copying() { addr_mod_t{.srca = {.incr = EIGHT}}.set(NEXT_ROWS_OF_A); }
// Eight rows of SrcA go to Dst unchanged. The `last` hand the bank back.
#define COPY_ROWS(last, row) TTI_ELWADD((last) ? RELEASE_A : 0, 0, 0, (last) ? RESTART : NEXT_ROWS_OF_A, (row))
ALWI void end_copying() { TTI_SETRWC(p_setrwc::CLR_B, 0, 0, 0, 0, p_setrwc::SET_ABD_F); }
}  // namespace matrix
#endif

#ifdef TRISC_PACK
namespace packing {
// As for the unpackers: the start-up code's RISC-V stores must have landed.
ALWI void start() { TTI_STALLWAIT(p_stall::STALL_PACK | p_stall::STALL_THCON | p_stall::STALL_CFG, p_stall::TRISC_CFG); }
// From here on the packers write rows of pixels.
ALWI void use_rows() {
    llk_pack_untilize_init<BLOCK_TILES, ROW_TILES>(RESULTS);
    llk_init_packer_dest_offset_registers<PackMode::Untilize>(RESULTS);
}
ALWI void use_tiles() {
    llk_init_packer_dest_offset_registers<PackMode::Default>(GATHERED);
    llk_pack_init(GATHERED);
}
ALWI void reserve_results() { cb_reserve_back(RESULTS, 1), cb_reserve_back(ALSO_RESULTS, 1); }
ALWI void push_results() { cb_push_back(RESULTS, 1), cb_push_back(ALSO_RESULTS, 1); }

// The results are planes of whole tiles, which the blocks of `channels` go through in turn.
template <uint32_t ROWS>
ALWI void write_block(uint32_t position, uint32_t channels) {
    constexpr uint32_t PER_PLANE = ROW_TILES / BLOCK_TILES, TILE_WIDTH = 2 * ROW << WIDE, PITCH = ROW_TILES * TILE_WIDTH;
    constexpr uint32_t PLANE = (POSITIONS + 31) / 32 * 32;
    const uint32_t pixel = PLANES > 1 ? channels / PER_PLANE * PLANE + position : position;
    const uint32_t across = (PLANES > 1 ? channels % PER_PLANE : channels) * BLOCK_TILES * TILE_WIDTH;
    const uint32_t corner = get_local_cb_interface(RESULTS).fifo_wr_ptr - HEADER + pixel * PITCH + across;
    tile_regs_wait();
    for (uint32_t row = 0; row < ROWS; row += 32) {
        _llk_pack_untilize_<BLOCK_TILES, ROW_TILES>(corner + row * PITCH, pack_dst_format[RESULTS], FACE, row / 32 * BLOCK_TILES);
    }
    tile_regs_release();
}
}  // namespace packing
#endif
}  // namespace bands
