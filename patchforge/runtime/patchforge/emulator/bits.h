// Integer intrinsics. Their result types are HIP's, which are not always CUDA's.
#pragma once

#include "basics.h"

EMULATOR_INLINE unsigned __popc(unsigned x) { return __builtin_popcount(x); }
EMULATOR_INLINE unsigned __popcll(unsigned long long x) { return __builtin_popcountll(x); }
EMULATOR_INLINE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
EMULATOR_INLINE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
EMULATOR_INLINE int __ffs(unsigned x) { return __builtin_ffs(x); }
EMULATOR_INLINE int __ffsll(unsigned long long x) { return __builtin_ffsll(x); }

inline unsigned long long __brevll(unsigned long long x) {
    x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
    x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
    x = (x & 0x0f0f0f0f0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f0f0f0f0f);
    return __builtin_bswap64(x);
}

EMULATOR_INLINE unsigned __brev(unsigned x) { return unsigned(__brevll(x) >> 32); }

EMULATOR_INLINE int __mulhi(int a, int b) { return int(int64_t(a) * b >> 32); }
EMULATOR_INLINE long long __mul64hi(long long a, long long b) { return (long long) (__int128_t(a) * b >> 64); }
EMULATOR_INLINE unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return uint64_t(__uint128_t(a) * b >> 64); }
EMULATOR_INLINE int __mul24(int a, int b) { return int(int64_t(int(unsigned(a) << 8) >> 8) * (int(unsigned(b) << 8) >> 8)); }
EMULATOR_INLINE int __umul24(unsigned a, unsigned b) { return int((a & 0xffffff) * (b & 0xffffff)); }
EMULATOR_INLINE unsigned __sad(int a, int b, unsigned sum) { return unsigned(max(a, b)) - unsigned(min(a, b)) + sum; }
EMULATOR_INLINE unsigned __usad(unsigned a, unsigned b, unsigned sum) { return max(a, b) - min(a, b) + sum; }

// The forms that end in c limit the shift to 32. The others wrap it.
EMULATOR_INLINE unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) { return unsigned((uint64_t(high) << 32 | low) << min(shift, 32u) >> 32); }
EMULATOR_INLINE unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) { return unsigned((uint64_t(high) << 32 | low) >> min(shift, 32u)); }
EMULATOR_INLINE unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) { return __funnelshift_lc(low, high, shift & 31); }
EMULATOR_INLINE unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) { return __funnelshift_rc(low, high, shift & 31); }
