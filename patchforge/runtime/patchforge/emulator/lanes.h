// Shuffles, votes and barriers. The line tells the lanes of one branch from those of another.
#pragma once

#include "basics.h"

// From ROCm 7 on it is no constant expression. A harness may still take it for one.
#ifdef __HIP_PLATFORM_AMD__
static const volatile int warpSize = emulator::wave_size;
#else
constexpr int warpSize = emulator::wave_size;
#endif

namespace emulator {

constexpr uint64_t all_lanes = ~uint64_t(0) >> (64 - wave_size);

template <typename T>
EMULATOR_INLINE T offer_of(const Meeting & meeting, int from) {
    T value;
    __builtin_memcpy(static_cast<void *>(&value), meeting.offers[from], sizeof(T));
    return value;
}

// A bit for each lane that came with this offer.
EMULATOR_ROUTINE uint64_t lanes_offering(uint64_t offer, uint64_t wanted, int line) {
    const Meeting & meeting = meet(&offer, sizeof(offer), line);
    uint64_t found = 0;
    for (int from = 0; from < wave_size; ++from) {
        found |= uint64_t(offer_of<uint64_t>(meeting, from) == wanted) << from;
    }
    return found & meeting.lanes;
}

template <typename Mask>
EMULATOR_INLINE uint64_t checked_mask(Mask mask) {
    static_assert(std::is_integral_v<Mask> && sizeof(Mask) == 8, "HIP takes only a 64-bit mask of lanes");
    if (!(uint64_t(mask) >> lane & 1)) {
        fail("a lane called a _sync function with a mask that leaves it out");
    }
    return mask & all_lanes;
}

template <typename T, typename Combine>
inline T reduce_lanes(uint64_t mask, T value, Combine combine, int line) {
    const Meeting & meeting = meet(&value, sizeof(value), line);
    for (int from = 0; from < wave_size; ++from) {
        if (from != lane && (mask & meeting.lanes) >> from & 1) {
            value = combine(value, offer_of<T>(meeting, from));
        }
    }
    return value;
}

} // namespace emulator

EMULATOR_INLINE unsigned __lane_id() { return emulator::lane; }

EMULATOR_INLINE int __syncthreads_count(int vote, int line = __builtin_LINE()) { return emulator::wait_for_block(vote, line).yes; }
EMULATOR_INLINE int __syncthreads_or(int vote, int line = __builtin_LINE()) { return __syncthreads_count(vote, line) != 0; }
EMULATOR_INLINE int __syncthreads_and(int vote, int line = __builtin_LINE()) { return __syncthreads_count(!vote, line) == 0; }

EMULATOR_INLINE void __syncwarp(unsigned long long mask = emulator::all_lanes, int line = __builtin_LINE()) {
    emulator::meet(&mask, 0, line);
}

template <typename T>
EMULATOR_INLINE T __shfl(T value, int from, int width = warpSize, int line = __builtin_LINE()) {
    return emulator::shuffle(value, (emulator::lane & -width) + (from & (width - 1)), line);
}

template <typename T>
EMULATOR_INLINE T __shfl_up(T value, unsigned distance, int width = warpSize, int line = __builtin_LINE()) {
    const int from = int(emulator::lane - distance);
    return emulator::shuffle(value, from >= (emulator::lane & -width) ? from : emulator::lane, line);
}

template <typename T>
EMULATOR_INLINE T __shfl_down(T value, unsigned distance, int width = warpSize, int line = __builtin_LINE()) {
    const bool in_group = int((emulator::lane & (width - 1)) + distance) < width;
    return emulator::shuffle(value, in_group ? int(emulator::lane + distance) : emulator::lane, line);
}

EMULATOR_INLINE unsigned long long __ballot(int vote, int line = __builtin_LINE()) { return emulator::lanes_offering(vote != 0, 1, line); }
EMULATOR_INLINE unsigned long long __ballot64(int vote, int line = __builtin_LINE()) { return __ballot(vote, line); }
EMULATOR_INLINE unsigned long long __activemask(int line = __builtin_LINE()) { return __ballot(1, line); }
EMULATOR_INLINE int __any(int vote, int line = __builtin_LINE()) { return __ballot(vote, line) != 0; }
EMULATOR_INLINE int __all(int vote, int line = __builtin_LINE()) { return __ballot(!vote, line) == 0; }

EMULATOR_INLINE uint64_t __lanemask_eq() { return uint64_t(1) << emulator::lane; }
EMULATOR_INLINE uint64_t __lanemask_lt() { return __lanemask_eq() - 1; }

#ifndef HIP_DISABLE_WARP_SYNC_BUILTINS

#define EMULATOR_MASKED_SHUFFLE(name, Where)                                                                  \
    template <typename Mask, typename T>                                                                      \
    EMULATOR_INLINE T name##_sync(Mask mask, T value, Where where, int width = warpSize, int line = __builtin_LINE()) { \
        emulator::checked_mask(mask);                                                                         \
        return name(value, where, width, line);                                                               \
    }

EMULATOR_MASKED_SHUFFLE(__shfl, int)
EMULATOR_MASKED_SHUFFLE(__shfl_up, unsigned)
EMULATOR_MASKED_SHUFFLE(__shfl_down, unsigned)
EMULATOR_MASKED_SHUFFLE(__shfl_xor, int)

template <typename Mask>
EMULATOR_INLINE unsigned long long __ballot_sync(Mask mask, int vote, int line = __builtin_LINE()) {
    return __ballot(vote, line) & emulator::checked_mask(mask);
}

template <typename Mask>
EMULATOR_INLINE int __any_sync(Mask mask, int vote, int line = __builtin_LINE()) { return __ballot_sync(mask, vote, line) != 0; }

// A lane that the mask names and that has returned counts as a no, where CUDA ignores it.
template <typename Mask>
EMULATOR_INLINE int __all_sync(Mask mask, int vote, int line = __builtin_LINE()) {
    return __ballot_sync(mask, vote, line) == (mask & emulator::all_lanes);
}

template <typename T>
EMULATOR_INLINE unsigned long long __match_any(T value, int line = __builtin_LINE()) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8);
    const uint64_t bits = same_bits<std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>(value);
    return emulator::lanes_offering(bits, bits, line);
}

template <typename Mask, typename T>
EMULATOR_INLINE unsigned long long __match_any_sync(Mask mask, T value, int line = __builtin_LINE()) {
    return __match_any(value, line) & emulator::checked_mask(mask);
}

#define EMULATOR_REDUCTION(name, combined)                                                                   \
    template <typename Mask, typename T>                                                                     \
    EMULATOR_INLINE T name(Mask mask, T value, int line = __builtin_LINE()) {                                \
        return emulator::reduce_lanes(emulator::checked_mask(mask), value, [](T a, T b) { return combined; }, line); \
    }

EMULATOR_REDUCTION(__reduce_add_sync, emulator::wrapping_sum(a, b))
EMULATOR_REDUCTION(__reduce_min_sync, min(a, b))
EMULATOR_REDUCTION(__reduce_max_sync, max(a, b))
EMULATOR_REDUCTION(__reduce_and_sync, a & b)
EMULATOR_REDUCTION(__reduce_or_sync, a | b)
EMULATOR_REDUCTION(__reduce_xor_sync, a ^ b)

#endif
