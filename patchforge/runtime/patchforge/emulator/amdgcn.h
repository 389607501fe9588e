// Clang's builtins for AMD's instructions, and the instructions that kernels write as assembly.
#pragma once

#include "bits.h"
#include "halves.h"
#include "lanes.h"

namespace emulator {

EMULATOR_INLINE int32_t to_int32(int64_t sum, bool clamp) { return int32_t(clamp ? max(min(sum, INT32_MAX), INT32_MIN) : sum); }

// Of the fields that two words are packed with.
template <int bits>
EMULATOR_INLINE int packed_dot(bool a_is_signed, uint32_t a, bool b_is_signed, uint32_t b) {
    const int mask = (1 << bits) - 1, a_sign = a_is_signed << (bits - 1), b_sign = b_is_signed << (bits - 1);
    int sum = 0;
    for (int at = 0; at < 32; at += bits) {
        sum += (int((a >> at & mask) ^ a_sign) - a_sign) * (int((b >> at & mask) ^ b_sign) - b_sign);
    }
    return sum;
}

EMULATOR_ROUTINE int dot_of_bytes(bool a_is_signed, int a, bool b_is_signed, int b, int sum, bool clamp) {
    // Nearly every call is of this kind, and with constants it takes half the instructions.
    if (a_is_signed && b_is_signed && !clamp) {
        return wrapping_sum(sum, packed_dot<8>(true, a, true, b));
    }
    return to_int32(int64_t(sum) + packed_dot<8>(a_is_signed, a, b_is_signed, b), clamp);
}

EMULATOR_ROUTINE float dot_of_halves(__half2 a, __half2 b, float sum) { return float(a.x) * float(b.x) + float(a.y) * float(b.y) + sum; }

// Of the bfloat16 in the upper half. The instructions that multiply them take a subnormal input for zero.
EMULATOR_INLINE float bfloat_factor(unsigned bits) { return __uint_as_float(bits & (bits & 0x7f800000 ? 0xffff0000 : 0x80000000)); }

// A selector of 0 to 7 picks a byte, 8 to 11 repeats the sign of a 16-bit word, 12 gives 0, and the rest 0xff.
EMULATOR_ROUTINE uint32_t permute_bytes(uint32_t high, uint32_t low, uint32_t selectors) {
    const uint64_t bytes = uint64_t(high) << 32 | low;
    uint32_t result = 0;
    for (int at = 0; at < 32; at += 8) {
        const uint8_t selector = uint8_t(selectors >> at);
        uint8_t byte = selector == 12 ? 0 : 0xff;
        if (selector < 8) {
            byte = uint8_t(bytes >> 8 * selector);
        } else if (selector < 12) {
            byte = int16_t(bytes >> 16 * (selector - 8)) < 0 ? 0xff : 0;
        }
        result |= uint32_t(byte) << at;
    }
    return result;
}

// The data-share instructions read 0 from a lane that is switched off.
EMULATOR_ROUTINE int read_lane_or_zero(int value, int from, int line) {
    const Meeting & meeting = meet(&value, sizeof(value), line);
    return meeting.lanes >> from & 1 ? offer_of<int>(meeting, from) : 0;
}

} // namespace emulator

EMULATOR_INLINE int __builtin_amdgcn_sudot4(bool a_is_signed, int a, bool b_is_signed, int b, int sum, bool clamp) {
    return emulator::dot_of_bytes(a_is_signed, a, b_is_signed, b, sum, clamp);
}

EMULATOR_INLINE int __builtin_amdgcn_sdot4(int a, int b, int sum, bool clamp) { return emulator::dot_of_bytes(true, a, true, b, sum, clamp); }

inline unsigned __builtin_amdgcn_udot4(unsigned a, unsigned b, unsigned sum, bool clamp) {
    const uint64_t exact = uint64_t(sum) + emulator::packed_dot<8>(false, a, false, b);
    return unsigned(clamp ? min(exact, UINT32_MAX) : exact);
}

inline int __builtin_amdgcn_sudot8(bool a_is_signed, int a, bool b_is_signed, int b, int sum, bool clamp) {
    return emulator::to_int32(int64_t(sum) + emulator::packed_dot<4>(a_is_signed, a, b_is_signed, b), clamp);
}

EMULATOR_INLINE int __builtin_amdgcn_sdot8(int a, int b, int sum, bool clamp) { return __builtin_amdgcn_sudot8(true, a, true, b, sum, clamp); }

template <typename Halves>
EMULATOR_INLINE float __builtin_amdgcn_fdot2(Halves a, Halves b, float sum, bool clamp) {
    if (clamp) {
        emulator::lack("__builtin_amdgcn_fdot2 with clamping");
    }
    return emulator::dot_of_halves(same_bits<__half2>(a), same_bits<__half2>(b), sum);
}

template <typename Bfloats>
EMULATOR_INLINE float __builtin_amdgcn_fdot2_f32_bf16(Bfloats a, Bfloats b, float sum, bool clamp) {
    if (clamp) {
        emulator::lack("__builtin_amdgcn_fdot2_f32_bf16 with clamping");
    }
    const auto widened = emulator::bfloat_factor;
    const unsigned left = same_bits<unsigned>(a), right = same_bits<unsigned>(b);
    return float(double(widened(left << 16)) * widened(right << 16) + double(widened(left)) * widened(right) + sum);
}

EMULATOR_INLINE unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned selectors) { return emulator::permute_bytes(high, low, selectors); }
EMULATOR_INLINE unsigned __builtin_amdgcn_alignbit(unsigned high, unsigned low, unsigned shift) { return __funnelshift_r(low, high, shift); }
EMULATOR_INLINE unsigned __builtin_amdgcn_alignbyte(unsigned high, unsigned low, unsigned shift) { return __funnelshift_r(low, high, 8 * shift); }
EMULATOR_INLINE unsigned __builtin_amdgcn_ubfe(unsigned word, unsigned start, unsigned width) { return word >> (start & 31) & ((1u << (width & 31)) - 1); }

EMULATOR_INLINE float __builtin_amdgcn_fmed3f(float a, float b, float c) { return a != a || b != b || c != c ? min(min(a, b), c) : max(min(a, b), min(max(a, b), c)); }
EMULATOR_INLINE float __builtin_amdgcn_rcpf(float x) { return 1 / x; }
EMULATOR_INLINE float __builtin_amdgcn_rsqf(float x) { return rsqrtf(x); }
EMULATOR_INLINE float __builtin_amdgcn_sqrtf(float x) { return sqrtf(x); }
EMULATOR_INLINE float __builtin_amdgcn_exp2f(float x) { return exp2f(x); }
EMULATOR_INLINE float __builtin_amdgcn_logf(float x) { return log2f(x); }

EMULATOR_INLINE constexpr unsigned __builtin_amdgcn_wavefrontsize() { return emulator::wave_size; }
EMULATOR_INLINE unsigned __builtin_amdgcn_mbcnt_lo(unsigned mask, unsigned sum) { return sum + __popcll(mask & __lanemask_lt()); }
EMULATOR_INLINE unsigned __builtin_amdgcn_mbcnt_hi(unsigned mask, unsigned sum) { return sum + __popcll(mask & __lanemask_lt() >> 32); }
EMULATOR_INLINE uint32_t __builtin_amdgcn_ballot_w32(bool vote, int line = __builtin_LINE()) { return uint32_t(__ballot(vote, line)); }
EMULATOR_INLINE uint64_t __builtin_amdgcn_ballot_w64(bool vote, int line = __builtin_LINE()) { return __ballot(vote, line); }
EMULATOR_INLINE int __builtin_amdgcn_readlane(int value, int from, int line = __builtin_LINE()) { return emulator::shuffle(value, from, line); }

inline int __builtin_amdgcn_readfirstlane(int value, int line = __builtin_LINE()) {
    const emulator::Meeting & meeting = emulator::meet(&value, sizeof(value), line);
    return emulator::offer_of<int>(meeting, __builtin_ctzll(meeting.lanes));
}

EMULATOR_INLINE int __builtin_amdgcn_ds_bpermute(int byte_address, int value, int line = __builtin_LINE()) {
    return emulator::read_lane_or_zero(value, byte_address >> 2 & (warpSize - 1), line);
}

inline int __builtin_amdgcn_ds_swizzle(int value, int pattern, int line = __builtin_LINE()) {
    const int lane = emulator::lane;
    if (pattern >= 0xc000) {
        emulator::lack("the rotating and FFT modes of __builtin_amdgcn_ds_swizzle");
    }
    // Either a choice of two bits for each lane of four, or masks to and, or and xor with, in groups of 32.
    const int in_quad = (lane & ~3) | (pattern >> 2 * (lane & 3) & 3);
    const int by_masks = (lane & 32) | ((((lane & pattern) | pattern >> 5) ^ pattern >> 10) & 31);
    return emulator::read_lane_or_zero(value, pattern & 0x8000 ? in_quad : by_masks, line);
}

EMULATOR_INLINE void __builtin_amdgcn_wave_barrier(int line = __builtin_LINE()) { __syncwarp(emulator::all_lanes, line); }
EMULATOR_INLINE void __builtin_amdgcn_s_barrier(int line = __builtin_LINE()) { emulator::wait_at_bare_barrier(line); }

// Further arguments name address spaces.
template <typename... Spaces>
EMULATOR_INLINE void __builtin_amdgcn_fence(int, const char * scope, Spaces... spaces) {
    const bool is_beyond_the_wave = strncmp(scope, "wavefront", 9) && strncmp(scope, "singlethread", 12);
    if (is_beyond_the_wave && (!sizeof...(spaces) || (!strcmp(spaces, "local") || ...))) {
        emulator::wait_for_stores();
    }
}

// On gfx11, bits 4 to 9 say how many accesses to shared memory may still be under way.
EMULATOR_INLINE void __builtin_amdgcn_s_waitcnt(int counts) {
    if (!(counts >> 4 & 63)) {
        emulator::wait_for_stores();
    }
}

// These only steer the compiler or the clock.
EMULATOR_INLINE void __builtin_amdgcn_sched_barrier(int) {}
EMULATOR_INLINE void __builtin_amdgcn_sched_group_barrier(int, int, int) {}
EMULATOR_INLINE void __builtin_amdgcn_iglp_opt(int) {}
EMULATOR_INLINE void __builtin_amdgcn_s_setprio(int) {}
EMULATOR_INLINE void __builtin_amdgcn_s_sleep(int) {}

// The operands are in the instruction's order, and may have any type that fills a register.
namespace emulator::instructions {

template <typename A, typename B>
EMULATOR_INLINE void v_dot2_f32_f16(float & result, A a, B b, float sum) { result = dot_of_halves(same_bits<__half2>(a), same_bits<__half2>(b), sum); }

EMULATOR_INLINE void v_dot2_f32_f16(float & result, __half2 a, __half2 b, float sum) { result = dot_of_halves(a, b, sum); }
EMULATOR_INLINE void v_dot4_i32_i8(int & result, int a, int b, int sum) { result = __builtin_amdgcn_sdot4(a, b, sum, false); }

template <typename Word>
EMULATOR_INLINE void v_perm_b32(Word & result, Word high, Same<Word> low, uint32_t selectors) {
    result = same_bits<Word>(permute_bytes(same_bits<uint32_t>(high), same_bits<uint32_t>(low), selectors));
}

#define EMULATOR_INSTRUCTION(name, Type, result_of_abc)                                                                   \
    template <typename Result, typename A, typename B = Type, typename C = Type>                                          \
    EMULATOR_INLINE void name(Result & result, A first, B second = {}, C third = {}) {                                    \
        [[maybe_unused]] const Type a = same_bits<Type>(first), b = same_bits<Type>(second), c = same_bits<Type>(third);  \
        result = same_bits<Result>(Type(result_of_abc));                                                                  \
    }

EMULATOR_INSTRUCTION(v_mov_b32, uint32_t, a)
EMULATOR_INSTRUCTION(v_and_b32, uint32_t, a & b)
EMULATOR_INSTRUCTION(v_or_b32, uint32_t, a | b)
EMULATOR_INSTRUCTION(v_xor_b32, uint32_t, a ^ b)
EMULATOR_INSTRUCTION(v_and_or_b32, uint32_t, (a & b) | c)
EMULATOR_INSTRUCTION(v_lshl_or_b32, uint32_t, a << (b & 31) | c)
EMULATOR_INSTRUCTION(v_lshlrev_b32, uint32_t, b << (a & 31))
EMULATOR_INSTRUCTION(v_lshrrev_b32, uint32_t, b >> (a & 31))
EMULATOR_INSTRUCTION(v_bfe_u32, uint32_t, __builtin_amdgcn_ubfe(a, b, c))
EMULATOR_INSTRUCTION(v_bfi_b32, uint32_t, (a & b) | (~a & c))
EMULATOR_INSTRUCTION(v_add_f32, float, a + b)
EMULATOR_INSTRUCTION(v_sub_f32, float, a - b)
EMULATOR_INSTRUCTION(v_mul_f32, float, a * b)
EMULATOR_INSTRUCTION(v_fma_f32, float, fmaf(a, b, c))
EMULATOR_INSTRUCTION(v_min_f32, float, min(a, b))
EMULATOR_INSTRUCTION(v_max_f32, float, max(a, b))
EMULATOR_INSTRUCTION(v_rcp_f32, float, __builtin_amdgcn_rcpf(a))
EMULATOR_INSTRUCTION(v_rsq_f32, float, __builtin_amdgcn_rsqf(a))
EMULATOR_INSTRUCTION(v_sqrt_f32, float, __builtin_amdgcn_sqrtf(a))
EMULATOR_INSTRUCTION(v_exp_f32, float, __builtin_amdgcn_exp2f(a))
EMULATOR_INSTRUCTION(v_log_f32, float, __builtin_amdgcn_logf(a))

// NVIDIA's, for a harness that runs both vendors' code. A selector's fourth bit repeats the sign of its byte.
EMULATOR_INLINE void prmt_b32(uint32_t & result, uint32_t low, uint32_t high, uint32_t selectors) {
    result = 0;
    for (int at = 0; at < 32; at += 8, selectors >>= 4) {
        const int8_t byte = int8_t((uint64_t(high) << 32 | low) >> 8 * (selectors & 7));
        result |= uint32_t(uint8_t(selectors & 8 ? byte >> 7 : byte)) << at;
    }
}

} // namespace emulator::instructions
