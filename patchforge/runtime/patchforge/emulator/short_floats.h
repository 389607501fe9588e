// The arithmetic that half and bfloat16 share. A float has over twice their digits, so rounding through it is exact.
#pragma once

#include "maths.h"

// A template, so that a mix with float stays float arithmetic.
#define EMULATOR_SCALAR_OPERATOR(Scalar, sign)                                               \
    template <typename T, std::enable_if_t<std::is_same_v<T, Scalar>, Scalar *> = nullptr>   \
    EMULATOR_INLINE Scalar operator sign(T a, T b) { return Scalar(float(a) sign float(b)); } \
    EMULATOR_INLINE Scalar & operator sign##=(Scalar & a, Scalar b) { return a = a sign b; }

#define EMULATOR_SCALAR_OPERATORS(Scalar)                                                  \
    EMULATOR_SCALAR_OPERATOR(Scalar, +)                                                    \
    EMULATOR_SCALAR_OPERATOR(Scalar, -)                                                    \
    EMULATOR_SCALAR_OPERATOR(Scalar, *)                                                    \
    EMULATOR_SCALAR_OPERATOR(Scalar, /)                                                    \
    template <typename T, std::enable_if_t<std::is_same_v<T, Scalar>, Scalar *> = nullptr> \
    EMULATOR_INLINE Scalar operator-(T a) { return same_bits<Scalar>(uint16_t(same_bits<uint16_t>(a) ^ 0x8000)); }

// For __half and hip_bfloat16, HIP makes these the opposites of > and <, so they hold for NaN.
#define EMULATOR_OPPOSITE_COMPARISONS(Scalar)                                              \
    template <typename T, std::enable_if_t<std::is_same_v<T, Scalar>, Scalar *> = nullptr> \
    EMULATOR_INLINE bool operator<=(T a, T b) { return !(float(a) > float(b)); }           \
    template <typename T, std::enable_if_t<std::is_same_v<T, Scalar>, Scalar *> = nullptr> \
    EMULATOR_INLINE bool operator>=(T a, T b) { return !(float(a) < float(b)); }

#define EMULATOR_SHORT_OPERATION(Scalar, Pair, sign, name, pair_name)                               \
    namespace emulator {                                                                            \
    EMULATOR_ROUTINE Pair both##name(Pair a, Pair b) { return {a.x sign b.x, a.y sign b.y}; }       \
    }                                                                                               \
    EMULATOR_INLINE Pair operator sign(Pair a, Pair b) { return emulator::both##name(a, b); }       \
    EMULATOR_INLINE Pair & operator sign##=(Pair & a, Pair b) { return a = a sign b; }              \
    EMULATOR_INLINE Scalar name(Scalar a, Scalar b) { return a sign b; }                            \
    EMULATOR_INLINE Pair pair_name(Pair a, Pair b) { return a sign b; }

#define EMULATOR_SHORT_COMPARISON(Scalar, Pair, sign, name)                           \
    EMULATOR_INLINE bool name(Scalar a, Scalar b) { return float(a) sign float(b); }  \
    EMULATOR_INLINE Pair name##2(Pair a, Pair b) { return {float(name(a.x, b.x)), float(name(a.y, b.y))}; }

#define EMULATOR_SHORT_FUNCTION(Scalar, Pair, name, of_float)                 \
    EMULATOR_INLINE Scalar h##name(Scalar a) { return of_float(float(a)); }   \
    EMULATOR_INLINE Pair h2##name(Pair a) { return {h##name(a.x), h##name(a.y)}; }

// __hfma must be declared first.
#define EMULATOR_SHORT_FLOAT(Scalar, Pair)                                                                        \
    EMULATOR_SCALAR_OPERATORS(Scalar)                                                                             \
    EMULATOR_SHORT_OPERATION(Scalar, Pair, +, __hadd, __hadd2)                                                    \
    EMULATOR_SHORT_OPERATION(Scalar, Pair, -, __hsub, __hsub2)                                                    \
    EMULATOR_SHORT_OPERATION(Scalar, Pair, *, __hmul, __hmul2)                                                    \
    EMULATOR_SHORT_OPERATION(Scalar, Pair, /, __hdiv, __h2div)                                                    \
    EMULATOR_SHORT_COMPARISON(Scalar, Pair, ==, __heq)                                                            \
    EMULATOR_SHORT_COMPARISON(Scalar, Pair, !=, __hne)                                                            \
    EMULATOR_SHORT_COMPARISON(Scalar, Pair, <, __hlt)                                                             \
    EMULATOR_SHORT_COMPARISON(Scalar, Pair, <=, __hle)                                                            \
    EMULATOR_SHORT_COMPARISON(Scalar, Pair, >, __hgt)                                                             \
    EMULATOR_SHORT_COMPARISON(Scalar, Pair, >=, __hge)                                                            \
    EMULATOR_SHORT_FUNCTION(Scalar, Pair, ceil, ceilf)                                                            \
    EMULATOR_SHORT_FUNCTION(Scalar, Pair, floor, floorf)                                                          \
    EMULATOR_SHORT_FUNCTION(Scalar, Pair, rint, rintf)                                                            \
    EMULATOR_SHORT_FUNCTION(Scalar, Pair, trunc, truncf)                                                          \
    EMULATOR_SHORT_FUNCTION(Scalar, Pair, sqrt, sqrtf)                                                            \
    EMULATOR_SHORT_FUNCTION(Scalar, Pair, rsqrt, rsqrtf)                                                          \
    EMULATOR_SHORT_FUNCTION(Scalar, Pair, rcp, __frcp_rn)                                                         \
    EMULATOR_SHORT_FUNCTION(Scalar, Pair, exp, expf)                                                              \
    EMULATOR_SHORT_FUNCTION(Scalar, Pair, exp2, exp2f)                                                            \
    EMULATOR_SHORT_FUNCTION(Scalar, Pair, log, logf)                                                              \
    EMULATOR_SHORT_FUNCTION(Scalar, Pair, log2, log2f)                                                            \
    EMULATOR_SHORT_FUNCTION(Scalar, Pair, sin, sinf)                                                              \
    EMULATOR_SHORT_FUNCTION(Scalar, Pair, cos, cosf)                                                              \
    EMULATOR_INLINE Pair operator-(Pair a) { return {-a.x, -a.y}; }                                               \
    EMULATOR_INLINE bool operator==(Pair a, Pair b) { return __heq(a.x, b.x) && __heq(a.y, b.y); }                \
    EMULATOR_INLINE bool operator!=(Pair a, Pair b) { return !(a == b); }                                         \
    EMULATOR_INLINE Scalar __hneg(Scalar a) { return -a; }                                                        \
    EMULATOR_INLINE Pair __hneg2(Pair a) { return -a; }                                                           \
    EMULATOR_INLINE Scalar __habs(Scalar a) { return fabsf(a); }                                                  \
    EMULATOR_INLINE Pair __habs2(Pair a) { return {__habs(a.x), __habs(a.y)}; }                                   \
    EMULATOR_INLINE Scalar __hmax(Scalar a, Scalar b) { return max(float(a), float(b)); }                         \
    EMULATOR_INLINE Scalar __hmin(Scalar a, Scalar b) { return min(float(a), float(b)); }                         \
    EMULATOR_INLINE bool __hisnan(Scalar a) { return __builtin_isnan(float(a)); }                                 \
    EMULATOR_INLINE bool __hisinf(Scalar a) { return __builtin_isinf(float(a)); }                                 \
    EMULATOR_INLINE Pair __hfma2(Pair a, Pair b, Pair c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; } \
    EMULATOR_INLINE Pair __lowhigh2highlow(Pair a) { return {a.y, a.x}; }
