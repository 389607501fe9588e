// RDNA3's matrix instructions: D = A B + C, all 16 by 16.
//
// Lane l brings row l % 16 of A and column l % 16 of B, so every group of 16 lanes has a copy of both.
// Its register r of C and D is row r * groups + l / 16 of column l % 16.
#pragma once

#include <algorithm>
#include <utility>

#include "bfloats.h"
#include "halves.h"
#include "amdgcn.h"

namespace emulator::wmma {

constexpr int size = 16, groups = wave_size / size, registers = size / groups;

EMULATOR_INLINE void need_all_lanes(const Meeting & meeting) {
    if (meeting.lanes != all_lanes) {
        fail("a WMMA instruction ran without all the lanes of its wave");
    }
}

// Returns this lane's registers of A B. Each group uses its own copy, so a copy that differs spoils the result.
template <typename Sum, typename Stored, typename WidenA, typename WidenB>
EMULATOR_INLINE const Sum * product(const void * row, const void * column, WidenA widen_a, WidenB widen_b, int line) {
    struct Offer { Stored row[size], column[size]; } own;
    memcpy(own.row, row, sizeof(own.row));
    memcpy(own.column, column, sizeof(own.column));
    Meeting & meeting = meet(&own, sizeof(own), line);
    if (!meeting.has_result) {
        need_all_lanes(meeting);
        Sum sums[wave_size][registers];
        for (int group = 0; group < groups; ++group) {
            Sum rows[size][registers];
            for (int r = 0; r < registers; ++r) {
                const Offer offer = offer_of<Offer>(meeting, group * size + r * groups + group);
                for (int k = 0; k < size; ++k) {
                    rows[k][r] = widen_a(offer.row[k]);
                }
            }
            for (int owner = group * size; owner < (group + 1) * size; ++owner) {
                const Offer offer = offer_of<Offer>(meeting, owner);
                Sum totals[registers] = {};
                for (int k = 0; k < size; ++k) {
                    const Sum factor = widen_b(offer.column[k]);
                    for (int r = 0; r < registers; ++r) {
                        totals[r] += rows[k][r] * factor;
                    }
                }
                memcpy(sums[owner], totals, sizeof(totals));
            }
        }
        memcpy(meeting.result, sums, sizeof(sums));
        meeting.has_result = true;
    }
    return reinterpret_cast<const Sum *>(meeting.result) + lane * registers;
}

// The operands go by address, because how a wide vector is passed depends on the compiler's flags.

EMULATOR_ROUTINE void add_bytes(bool a_is_signed, const void * a, bool b_is_signed, const void * b, void * c, bool clamp, int line) {
    // The sums stay below 2^24, so floats hold them exactly, and processors multiply those faster.
    const auto widener = [](int sign) { return [sign](uint8_t byte) { return float((byte ^ sign) - sign); }; };
    const float * added = product<float, uint8_t>(a, b, widener(a_is_signed << 7), widener(b_is_signed << 7), line);
    int32_t sums[registers];
    memcpy(sums, c, sizeof(sums));
    for (int r = 0; r < registers; ++r) {
        sums[r] = to_int32(int64_t(sums[r]) + int32_t(added[r]), clamp);
    }
    memcpy(c, sums, sizeof(sums));
}

EMULATOR_ROUTINE void add_to_floats(bool from_bfloats, const void * a, const void * b, void * c, int line) {
    const auto of_bfloat = [](uint16_t bits) { return bfloat_factor(unsigned(bits) << 16); };
    const auto of_half = [](__half value) { return float(value); };
    const float * added = from_bfloats ? product<float, uint16_t>(a, b, of_bfloat, of_bfloat, line) : product<float, __half>(a, b, of_half, of_half, line);
    float sums[registers];
    memcpy(sums, c, sizeof(sums));
    for (int r = 0; r < registers; ++r) {
        sums[r] += added[r];
    }
    memcpy(c, sums, sizeof(sums));
}

// A 16-bit result takes one half of each register, and leaves the other. The sum is rounded after each pair of products.
EMULATOR_ROUTINE void add_to_halves(const void * a, const void * b, void * c, bool upper, int line) {
    struct Line { __half at[size]; } column;
    Meeting & meeting = meet(a, sizeof(Line), line);
    const auto rows = reinterpret_cast<float (*)[size]>(meeting.result);
    if (!std::exchange(meeting.has_result, true)) {
        need_all_lanes(meeting);
        for (int row = 0; row < size; ++row) {
            const Line offer = offer_of<Line>(meeting, row % groups * size + row);
            std::copy_n(offer.at, size, rows[row]);
        }
    }
    __half sums[registers][2];
    memcpy(sums, c, sizeof(sums));
    memcpy(&column, b, sizeof(column));
    for (int k = 0; k < size; k += 2) {
        const float first = column.at[k], second = column.at[k + 1];
        for (int r = 0; r < registers; ++r) {
            const float * row = rows[r * groups + lane / size];
            sums[r][upper] = row[k] * first + row[k + 1] * second + float(sums[r][upper]);
        }
    }
    memcpy(c, sums, sizeof(sums));
}

template <typename Input, typename Sums, int element_bytes>
using IfFitting = std::enable_if_t<sizeof(Input) == size * element_bytes && sizeof(Sums) == registers * 4, Sums>;

} // namespace emulator::wmma

#if EMULATOR_WAVE_SIZE == 32
#define EMULATOR_WMMA(name) __builtin_amdgcn_wmma_##name##_w32
#else
#define EMULATOR_WMMA(name) __builtin_amdgcn_wmma_##name##_w64
#endif

// Templates, because Clang lets any vector of the right size stand for another.

template <typename A, typename B, typename C>
EMULATOR_INLINE emulator::wmma::IfFitting<A, C, 1> EMULATOR_WMMA(i32_16x16x16_iu8)(
        bool a_is_signed, A a, bool b_is_signed, B b, C c, bool clamp, int line = __builtin_LINE()) {
    static_assert(sizeof(A) == sizeof(B));
    emulator::wmma::add_bytes(a_is_signed, &a, b_is_signed, &b, &c, clamp, line);
    return c;
}

template <typename A, typename B, typename C>
EMULATOR_INLINE emulator::wmma::IfFitting<A, C, 2> EMULATOR_WMMA(f32_16x16x16_f16)(A a, B b, C c, int line = __builtin_LINE()) {
    static_assert(sizeof(A) == sizeof(B));
    emulator::wmma::add_to_floats(false, &a, &b, &c, line);
    return c;
}

template <typename A, typename B, typename C>
EMULATOR_INLINE emulator::wmma::IfFitting<A, C, 2> EMULATOR_WMMA(f32_16x16x16_bf16)(A a, B b, C c, int line = __builtin_LINE()) {
    static_assert(sizeof(A) == sizeof(B));
    emulator::wmma::add_to_floats(true, &a, &b, &c, line);
    return c;
}

template <typename A, typename B, typename C>
EMULATOR_INLINE emulator::wmma::IfFitting<A, C, 2> EMULATOR_WMMA(f16_16x16x16_f16)(A a, B b, C c, bool upper, int line = __builtin_LINE()) {
    static_assert(sizeof(A) == sizeof(B));
    emulator::wmma::add_to_halves(&a, &b, &c, upper, line);
    return c;
}
