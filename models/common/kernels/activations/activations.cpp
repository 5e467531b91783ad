// Activations for the vector unit. Each takes 32 values at a time, 32 times a tile. A multiply-add's result cannot be
// read by the very next instruction, so two groups of values take turns.
#include "api/compute/eltwise_unary/eltwise_unary.h"

#ifdef TRISC_MATH
namespace own {
#ifdef ARCH_BLACKHOLE
constexpr uint32_t IN_PLACE = ckernel::ADDR_MOD_7;
#else
constexpr uint32_t IN_PLACE = ckernel::ADDR_MOD_3;
#endif
constexpr uint32_t ZERO = 9, ONE = 10;  // registers that the hardware fixes
constexpr uint32_t MINUS_ONE = 11;      // by convention only

#pragma GCC diagnostic ignored "-Wunused-variable"
// An instruction for both groups: A and B are that group's registers, and AT is its place in the tile.
#define FOR(group, ...) { constexpr uint32_t A = group, B = 2 + group, AT = PLACE + 2 * group; __VA_ARGS__; }
#define BOTH(...) FOR(0, __VA_ARGS__) FOR(1, __VA_ARGS__)
#define LOAD(to) BOTH(TTI_SFPLOAD(to, 0, IN_PLACE, AT))
#define MAD(to, a, b, c) BOTH(TTI_SFPMAD(a, b, c, to, 0))
// These also write to `bound`, unless it is one of the constants, from 8 up. AT_LEAST takes none from 12 up.
#define AT_LEAST(x, bound) BOTH(TTI_SFPSWAP(0, x, bound, 1))
#define AT_MOST(x, bound) BOTH(TTI_SFPSWAP(0, bound, x, 1))
#define STORE(x)                                                             \
    if constexpr (!DST_ACCUM_MODE) { BOTH(TTI_SFP_STOCH_RND(0, 0, 0, x, x, 1)) } \
    BOTH(TTI_SFPSTORE(x, 0, IN_PLACE, AT))
#define FUNCTION(name) template <uint32_t PLACE> ALWI void name()

template <uint32_t TO, uint32_t BITS>
ALWI void set_bits() {
    TTI_SFPLOADI(TO < 8 ? TO : 0, 10, BITS & 0xFFFF);
    TTI_SFPLOADI(TO < 8 ? TO : 0, 8, BITS >> 16);
    if constexpr (TO >= 8) TTI_SFPCONFIG(0, TO, 0);
}
#define SET(to, value) set_bits<to, __builtin_bit_cast(uint32_t, float(value))>()

// B = 1 / A, to 1.3e-4: a guess from the bits, and one third-order step.
ALWI void reciprocal_init() { set_bits<4, 0x7EF311C7>(), SET(5, -1.5), SET(6, 0.75); }
FUNCTION(reciprocal) {
    BOTH(TTI_SFPMOV(0, A, B, 0))
    BOTH(TTI_SFPIADD(0, 4, B, 6))
    MAD(A, A, B, 5) MAD(A, A, A, 6) MAD(B, A, B, ZERO)
}

// x / (1 + q^16) with a cubic q. It is within 1e-3 of Mish, or within bfloat16's rounding where that is coarser.
template <uint32_t = 0>
ALWI void mish_init() {
    SET(12, 6.8582041), SET(13, 242.37025), SET(14, 0.0033685964), SET(7, -0.00043761546), reciprocal_init();
}
FUNCTION(mish) {
    LOAD(A)
    MAD(B, A, ONE, 12) MAD(A, A, 7, 14) MAD(B, B, B, 13) MAD(A, A, B, ZERO)
    AT_LEAST(A, ZERO) AT_MOST(A, 12)
    MAD(A, A, A, ZERO) MAD(A, A, A, ZERO) MAD(A, A, A, ZERO) MAD(A, A, A, ONE)
    reciprocal<PLACE>();
    LOAD(A) MAD(A, A, B, ZERO) STORE(A)
}

// 1 / (1 + 2^n 2^f), for a whole n and f within a half. 2^f is the square of a quadratic, to 5e-4.
template <uint32_t = 0>
ALWI void sigmoid_init() {
    SET(MINUS_ONE, -1), SET(12, -1.44269504), SET(13, 118.875092), SET(7, 8.262140), SET(14, 237), reciprocal_init();
}
FUNCTION(sigmoid_into_b) {
    constexpr uint32_t ROUNDER = 0x4B40, MINUS = 0x8000, VERTEX = 0x403A;  // bfloat16: 1.5 * 2^23, and 2.90625
    LOAD(A) MAD(A, A, 12, 13) AT_LEAST(A, ZERO) AT_MOST(A, 14)
    BOTH(TTI_SFPMOV(0, A, B, 0)) BOTH(TTI_SFPADDI(ROUNDER, B, 0)) BOTH(TTI_SFPADDI(MINUS | ROUNDER, B, 0))
    MAD(A, B, MINUS_ONE, A)
    BOTH(TTI_SFPADDI(ROUNDER, B, 0)) BOTH(TTI_SFPSHFT(23, 0, B, 1))
    BOTH(TTI_SFPADDI(VERTEX, A, 0)) MAD(A, A, A, 7) MAD(A, A, A, ZERO) MAD(A, A, B, ONE)
    reciprocal<PLACE>();
}
FUNCTION(sigmoid) { sigmoid_into_b<PLACE>(); STORE(B) }

template <uint32_t = 0>
ALWI void silu_init() { sigmoid_init(); }
FUNCTION(silu) { sigmoid_into_b<PLACE>(); LOAD(A) MAD(A, A, B, ZERO) STORE(A) }

template <uint32_t LOW, uint32_t HIGH>
ALWI void clamp_init() { set_bits<12, LOW>(), set_bits<13, HIGH>(); }
FUNCTION(clamp) { LOAD(A) BOTH(TTI_SFPMOV(0, 12, B, 0)) AT_LEAST(A, B) AT_MOST(A, 13) STORE(A) }

// See mish.py. The table fills six of the eight registers, so each group's store waits for the next group's gap.
template <uint32_t = 0>
ALWI void quick_mish_init() {
    constexpr uint32_t table[] = {QUICK_TABLE};
    SET(12, QUICK_SCALE), SET(13, QUICK_SHIFT), SET(14, QUICK_SLOPE);
    set_bits<0, table[0]>(), set_bits<1, table[1]>(), set_bits<2, table[2]>();
    set_bits<4, table[3]>(), set_bits<5, table[4]>(), set_bits<6, table[5]>();
}
FUNCTION(quick_mish) {
    BOTH({
        TTI_SFPLOAD(3, 0, IN_PLACE, AT);
        TTI_SFPMAD(3, 12, 13, 3, 0);
        if constexpr (AT % 8) { TTI_SFPSTORE(7, 0, IN_PLACE, AT - 2); } else { TTI_SFPNOP; }
        TTI_SFPLUTFP32(7, 2);
        TTI_SFPNOP;
        TTI_SFPMAD(3, 14, 7, 7, 0);
        if constexpr (AT % 8 == 6) { TTI_SFPNOP; TTI_SFPSTORE(7, 0, IN_PLACE, AT); }
    })
}

template <uint32_t SLOPE>
ALWI void leaky_relu_init() { set_bits<4, SLOPE>(); }
FUNCTION(leaky_relu) {
    LOAD(A) LOAD(B) AT_LEAST(A, ZERO) AT_MOST(B, ZERO) MAD(A, B, 4, A) STORE(A)
}

// The same in fewer instructions, for a slope from 0 to 1.
template <uint32_t SLOPE>
ALWI void gentle_relu_init() { set_bits<4, SLOPE>(); }
FUNCTION(gentle_relu) {
    LOAD(A) MAD(B, A, 4, ZERO) AT_LEAST(A, B) STORE(A)
}

template <uint32_t = 0>
ALWI void hardswish_init() { SET(4, 1.0 / 6), SET(5, 0.5); }
FUNCTION(hardswish) {
    LOAD(A) MAD(B, A, 4, 5) AT_LEAST(B, ZERO) AT_MOST(B, ONE) MAD(A, A, B, ZERO) STORE(A)
}

// A tile is four faces of 16 rows in Dst, and one pass takes 8 of those rows. Only the first ROWS pixels of the tile,
// a multiple of 8, need be right.
template <uint32_t ROWS>
constexpr bool needed(uint32_t at) { return at / 32 * 16 + at % 16 < ROWS; }

// PASSES of them fit the math core's instruction cache. More than that run as a loop.
template <uint32_t ROWS, uint32_t PASSES, auto FIRST_HALF, auto SECOND_HALF>
ALWI void on_tile(uint32_t tile) {
    constexpr uint32_t END = ROWS <= 16 ? 16 + ROWS : 32 + ROWS;
    constexpr uint32_t UNROLLED = ROWS / 4 <= PASSES ? END : ROWS == 32 ? 8 * PASSES : 8;
    _llk_math_eltwise_sfpu_start_(tile);
    uint32_t first = 0;
    if constexpr (UNROLLED < END) asm volatile("" : "+r"(first));  // The compiler would unroll a loop that it can count.
    do {
#pragma GCC unroll 4
        for (uint32_t row = 0; row < UNROLLED; row += 8) {
            if (ROWS == 32 || needed<ROWS>(first + row)) FIRST_HALF(), SECOND_HALF();
            TTI_INCRWC(0, 8, 0, 0);
        }
    } while ((first += UNROLLED) != END);
    _llk_math_eltwise_sfpu_done_();
}
}  // namespace own
#endif

#define OWN_INIT(name, ...) MATH((_llk_math_eltwise_unary_sfpu_init_<SfpuType::unused>(), own::name##_init<__VA_ARGS__>()))
#ifdef TRISC_MATH
#define OWN_CALL(name, tile, passes) own::on_tile<ROWS, passes, own::name<0>, own::name<4>>(tile)
#else
#define OWN_CALL(name, tile, passes)
#endif
#undef FOR
#undef LOAD
#undef STORE
#undef SET
