// Calls every intrinsic that HIP shares with CUDA, for intrinsics.py.
//
//   intrinsics record FILE     writes the results
//   intrinsics compare FILE    compares its own with them
//
// Results must have the same bits, unless a case says otherwise. Only NaNs all count as one.

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#endif

#define WARP_SIZE 32
#include <patchforge/harness.h>

#include <set>

constexpr unsigned long long everyone = 0xffffffff;

// HIP's names, where CUDA has another for the same thing.
#ifdef __CUDACC__

using __hip_bfloat16 = __nv_bfloat16;
using __hip_bfloat162 = __nv_bfloat162;
using __hip_fp8_e4m3 = __nv_fp8_e4m3;
using __hip_fp8_e5m2 = __nv_fp8_e5m2;
using __hip_fp8x2_e4m3 = __nv_fp8x2_e4m3;
using __hip_fp8x2_e5m2 = __nv_fp8x2_e5m2;

#define __hip_cvt_float_to_fp8 __nv_cvt_float_to_fp8
#define __HIP_E4M3 __NV_E4M3
#define __HIP_E5M2 __NV_E5M2
#define __HIP_NOSAT __NV_NOSAT
#define __HIP_SATFINITE __NV_SATFINITE
#define __shfl(...) __shfl_sync(everyone, __VA_ARGS__)
#define __shfl_up(...) __shfl_up_sync(everyone, __VA_ARGS__)
#define __shfl_down(...) __shfl_down_sync(everyone, __VA_ARGS__)
#define __ballot(vote) __ballot_sync(everyone, vote)
#define __any(vote) __any_sync(everyone, vote)
#define __all(vote) __all_sync(everyone, vote)
#define __match_any(value) __match_any_sync(everyone, value)
#define __builtin_amdgcn_sdot4(a, b, sum, clamp) __dp4a(a, b, sum)
#define __builtin_amdgcn_udot4(a, b, sum, clamp) __dp4a(a, b, sum)

#define FROM_REGISTER(name, special)                   \
    __device__ unsigned name() {                       \
        unsigned value;                                \
        asm("mov.u32 %0, %" special ";" : "=r"(value)); \
        return value;                                  \
    }

FROM_REGISTER(__lane_id, "%laneid")
FROM_REGISTER(__lanemask_eq, "%lanemask_eq")
FROM_REGISTER(__lanemask_lt, "%lanemask_lt")

__device__ int __builtin_amdgcn_sudot4(bool a_is_signed, int a, bool b_is_signed, int b, int sum, bool) {
    if (a_is_signed == b_is_signed) {
        return a_is_signed ? __dp4a(a, b, sum) : int(__dp4a(unsigned(a), unsigned(b), unsigned(sum)));
    }
    asm("dp4a.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a_is_signed ? a : b), "r"(a_is_signed ? b : a));
    return sum;
}

#endif

using u16 = unsigned short;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f16 = __half;
using f16x2 = __half2;
using bf16 = __hip_bfloat16;
using bf16x2 = __hip_bfloat162;

constexpr int block_size = 256, edges = 32, seeded = 1 << 16, most_inputs = edges * edges * edges + seeded;

template <typename T>
__host__ __device__ u64 bits_of(T value) {
    u64 bits = 0;
    memcpy(&bits, &value, sizeof(value));
    return bits;
}

template <typename T>
__host__ __device__ T from_bits(u64 bits) {
    T value;
    memcpy(static_cast<void *>(&value), &bits, sizeof(value));
    return value;
}

// How a value's bits are to be read. An integer has no mantissa.
struct Format {
    int width, mantissa, count;

    u64 sign() const { return 1ull << (width - 1); }
    u64 infinity() const { return sign() - (1ull << mantissa); }
    u64 element(u64 bits, int index) const { return bits >> index * width & (2 * sign() - 1); }
    bool is_nan(u64 bits) const { return mantissa && (bits & ~sign()) > infinity(); }

    double value(u64 bits) const {
        if (!mantissa) {
            return double(bits);
        }
        const u64 size = bits & ~sign(), one = 1ull << mantissa;
        const int exponent = int(size >> mantissa), bias = int(infinity() >> mantissa) / 2;
        const double finite = std::ldexp(double(exponent ? one + size % one : size), std::max(exponent, 1) - bias - mantissa);
        return (size < infinity() ? finite : size == infinity() ? INFINITY : NAN) * (bits & sign() ? -1 : 1);
    }
};

template <typename T>
__host__ __device__ constexpr Format format_of() {
    constexpr bool is_half = std::is_same_v<T, f16> || std::is_same_v<T, f16x2>;
    if constexpr (is_half || std::is_same_v<T, bf16> || std::is_same_v<T, bf16x2>) {
        return {16, is_half ? 10 : 7, sizeof(T) / 2};
    } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, float2>) {
        return {32, 23, sizeof(T) / 4};
    } else {
        return {64, std::is_same_v<T, double> ? 52 : 0, 1};
    }
}

// Inputs

u64 edge_integer(int index, int width) {
    const u64 top = 1ull << (width - 1);
    const u64 values[edges] = {
        0, 1, 2, 7, 8, 16, 31, 32, 33, 63, 64, 0x7f, 0x80, 0xff, 2049, 2051, 65519, 65520, 0x7fffff, 0x800000, 0xffffff,
        0x1000001, 0x1010001, 0x7f7f7f7f, 0x80808080, 0xffffffff, top - 1, top, top + 1, u64(-32), u64(-2), u64(-1),
    };
    return values[index];
}

template <typename T>
u64 edge_float(int index) {
    const Format format = format_of<T>();
    const u64 one = 1ull << format.mantissa, infinity = format.infinity();
    // Zero, denormals, the ends of the normal range, infinity, and a signalling and a quiet NaN.
    const u64 patterns[] = {0, 1, one - 1, one, infinity - 1, infinity, infinity + 1, infinity + one / 2};
    // Ties on the way to integers, and where fp8, half and int overflow.
    const float numbers[] = {0.5f, 1, 1.5f, 2.5f, 464, 61440, 65520, 0x1p31f};
    const int which = index / 2;
    return (which < 8 ? patterns[which] : bits_of(T(numbers[which - 8]))) | (index % 2 ? format.sign() : 0);
}

u64 seeded_bits(Format format, int width, harness::Random & random) {
    u64 bits = u64(random.next()) << 32;
    bits |= random.next();
    const u32 kind = random.below(4);
    if (!format.mantissa) {
        return kind ? bits : bits >> (64 - width) >> random.below(width);
    }
    if (kind) {
        const int bias = int(format.infinity() >> format.mantissa) / 2, reach = std::min(bias, kind == 1 ? 4 : 34);
        bits = (bits & ~format.infinity()) | u64(bias - reach + random.below(2 * reach + 1)) << format.mantissa;
    }
    if (kind == 3) {
        // A tie for some narrower format, or a neighbour of one.
        const u64 half = 1ull << random.below(format.mantissa);
        bits = ((bits & -half) | half) + random.below(3) - 1;
    }
    return bits;
}

// Every combination of the arguments' edges, and then seeded values. A first argument of 16 bits takes every value.
template <typename T>
std::vector<T> inputs(int argument, int count) {
    constexpr int width = 8 * sizeof(T);
    harness::Random random{u64(argument) + 1};
    std::vector<T> values(count);
    for (int index = 0; index < count; ++index) {
        const int edge = (index >> 5 * argument) % edges;
        u64 bits;
        if (index >= count - seeded) {
            bits = width == 16 && !argument ? index : seeded_bits(format_of<T>(), width, random);
        } else if constexpr (std::is_integral_v<T>) {
            bits = edge_integer(edge, width);
        } else {
            bits = edge_float<T>(edge);
        }
        values[index] = from_bits<T>(bits);
    }
    return values;
}

// Comparing

// Inputs on which the two may differ, and why. The emulator's answers to them are in tests/devices/intrinsics.cpp.
struct Difference {
    const char * reason;
    bool (*applies)(double a, double b, double c);
};

// An approximation may be off by either amount.
struct Tolerance { u64 ulps; double absolute; };

struct Rule {
    Tolerance tolerance;
    Difference difference;

    Rule(Tolerance tolerance = {}, Difference difference = {}) : tolerance(tolerance), difference(difference) {}
    Rule(Difference difference) : Rule({}, difference) {}

    bool is_close(Format format, u64 a, u64 b) const {
        if (a == b || format.is_nan(a) || format.is_nan(b)) {
            return a == b || (format.is_nan(a) && format.is_nan(b));
        }
        return std::max(a, b) - std::min(a, b) <= tolerance.ulps || std::fabs(format.value(a) - format.value(b)) < tolerance.absolute;
    }
};

Tolerance ulps(u64 count, double absolute = 0) { return {count, absolute}; }

struct Outcome {
    std::vector<u64> results;
    Format format;
    std::vector<double> arguments[3];
};

struct Case {
    std::string name, types;
    int arity;
    Outcome (*run)(int count);
    Rule rule;
};

std::vector<Case> cases;

template <typename Call, typename T>
__global__ void call_each(const T * a, const T * b, const T * c, u64 * results, Format * format) {
    const int index = blockIdx.x * block_size + threadIdx.x;
    const auto result = Call::with(a[index], b[index], c[index]);
    results[index] = bits_of(result);
    if (!index) {
        *format = format_of<std::remove_const_t<decltype(result)>>();
    }
}

template <typename T>
__attribute__((noinline)) Outcome run_on(int count, void (*launch)(int, const T *, const T *, const T *, u64 *, Format *)) {
    const std::vector<T> values[] = {inputs<T>(0, count), inputs<T>(1, count), inputs<T>(2, count)};
    const harness::Buffer<T> a(values[0]), b(values[1]), c(values[2]);
    const harness::Buffer<u64> results(count);
    const harness::Buffer<Format> format(1);
    launch(count / block_size, a.get(), b.get(), c.get(), results.get(), format.get());
    Outcome outcome{results.read(), format.read()[0]};
    for (int argument = 0; argument < 3; ++argument) {
        for (const T value : values[argument]) {
            outcome.arguments[argument].push_back(double(value));
        }
    }
    return outcome;
}

template <typename Call, typename T>
void launch(int blocks, const T * a, const T * b, const T * c, u64 * results, Format * format) {
    call_each<Call, T><<<blocks, block_size>>>(a, b, c, results, format);
}

template <typename Call, typename T>
Outcome run(int count) { return run_on<T>(count, launch<Call, T>); }

__attribute__((noinline)) bool add(const char * name, const char * types, int arity, Outcome (*run)(int), Rule rule) {
    cases.push_back({name, types, arity, run, rule});
    return true;
}

#define NUMBERED_CASE(number, name, types, T, arity, expression, ...)                     \
    struct Call##number {                                                                 \
        static __device__ auto with(T a, T b, T c) { return expression; }                 \
    };                                                                                    \
    const bool added##number = add(name, types, arity, run<Call##number, T>, Rule(__VA_ARGS__));
#define EXPANDED_CASE(...) NUMBERED_CASE(__VA_ARGS__)

// The expression uses the first `arity` of a, b and c, which have the type T. The rest are the arguments of a Rule.
#define CASE(name, types, T, arity, ...) EXPANDED_CASE(__COUNTER__, name, types, T, arity, __VA_ARGS__)
#define UNARY(name, T, ...) CASE(#name, #T, T, 1, name(a), __VA_ARGS__)
#define BINARY(name, T, ...) CASE(#name, #T, T, 2, name(a, b), __VA_ARGS__)
#define TERNARY(name, T, ...) CASE(#name, #T, T, 3, name(a, b, c), __VA_ARGS__)

// Where HIP is not CUDA

bool is_denormal(double value) { return value && std::fabs(value) < 0x1p-126; }
bool is_bfloat_tie(float value) { return (bits_of(value) & 0xffff) == 0x8000; }

const Difference saturating_nan{
    "HIP's __saturatef keeps NaN and -0, where CUDA's gives 0",
    [](double a, double, double) { return std::isnan(a) || (!a && std::signbit(a)); },
};
const Difference nan_to_integer{
    "HIP casts, so NaN is undefined. AMD's 32-bit instructions give 0, and NVIDIA's wide ones the top bit",
    [](double a, double, double) { return std::isnan(a); },
};
const Difference truncating{
    "HIP's __half2int_rn truncates",
    [](double a, double, double) { return std::trunc(a) != std::rint(a); },
};
const Difference unordered{
    "HIP's <= and >= on halves are the opposites of > and <, so they hold for NaN",
    [](double a, double b, double) { return std::isunordered(a, b); },
};
const Difference unequal_nan{
    "HIP's __hne holds for NaN, and CUDA's does not",
    [](double a, double b, double) { return std::isunordered(a, b); },
};
const Difference unequal_nans{
    unequal_nan.reason,
    [](double a, double b, double c) { return std::isunordered(a, b) || std::isnan(c); },
};
const Difference unequal_pairs{
    "HIP's != on pairs holds if either element differs, and CUDA's only if both do",
    [](double a, double b, double c) { return (a == b) != (b == c); },
};
const Difference signed_infinity{
    "HIP's __hisinf gives 1 for either infinity, and CUDA's -1 for the negative one",
    [](double a, double, double) { return a == -INFINITY; },
};
const Difference rounding_twice{
    "HIP's bfloat16 __hfma rounds to float first",
    [](double a, double b, double c) { return is_bfloat_tie(fmaf(a, b, c)); },
};
const Difference rounding_both_twice{
    rounding_twice.reason,
    [](double a, double b, double c) { return is_bfloat_tie(fmaf(a, b, c)) || is_bfloat_tie(fmaf(b, c, a)); },
};
const Difference saturating_infinity{
    "HIP does not saturate an infinity on the way to fp8",
    [](double a, double, double) { return std::isinf(a); },
};
const Difference saturating_infinities{
    saturating_infinity.reason,
    [](double a, double b, double) { return std::isinf(a) || std::isinf(b); },
};
const Difference past_e4m3{
    "without saturation, HIP overflows right above the largest fp8, where CUDA rounds first",
    [](double a, double, double) { return std::fabs(a) > 448 && std::fabs(a) <= 464; },
};
const Difference past_e5m2{
    past_e4m3.reason,
    [](double a, double, double) { return std::fabs(a) > 57344 && std::fabs(a) < 61440; },
};
const Difference far_lane{
    "CUDA takes a distance or mask modulo 32. In HIP, a lane that reaches past the wave keeps its own value",
    [](double, double b, double) { return bool(u64(b) & 32); },
};
const Difference huge_divisor{
    "HIP's __fdividef is a plain division, and CUDA's gives 0 for a divisor above 2^126",
    [](double, double b, double) { return std::isfinite(b) && std::fabs(b) > 0x1p126; },
};
const Difference whole_power{
    "HIP's __powf is the whole powf, and CUDA's is exp2(b * log2(a))",
    [](double a, double b, double) { return !(a > 0 && std::isfinite(a) && std::isfinite(b)); },
};
const Difference flushing{
    "NVIDIA's atomic sum of floats flushes denormals. HIP's is an ordinary sum",
    [](double a, double b, double) { return is_denormal(a) || is_denormal(b) || is_denormal(a + b); },
};

// Integers

UNARY(__popc, u32)
UNARY(__popcll, u64)
UNARY(__clz, int)
UNARY(__clzll, i64)
UNARY(__ffs, int)
UNARY(__ffsll, i64)
UNARY(__brev, u32)
UNARY(__brevll, u64)
BINARY(__mulhi, int)
BINARY(__umulhi, u32)
BINARY(__mul64hi, i64)
BINARY(__umul64hi, u64)
BINARY(__mul24, int)
BINARY(__umul24, u32)
TERNARY(__sad, int)
TERNARY(__usad, u32)
TERNARY(__funnelshift_l, u32)
TERNARY(__funnelshift_lc, u32)
TERNARY(__funnelshift_r, u32)
TERNARY(__funnelshift_rc, u32)
TERNARY(__byte_perm, u32)
CASE("__builtin_amdgcn_sdot4", "int, as __dp4a", int, 3, __builtin_amdgcn_sdot4(a, b, c, false))
CASE("__builtin_amdgcn_udot4", "u32, as __dp4a", u32, 3, __builtin_amdgcn_udot4(a, b, c, false))
CASE("__builtin_amdgcn_sudot4", "each signedness, as dp4a", int, 3, __builtin_amdgcn_sudot4(c & 1, a, c & 2, b, c, false))

#define EXTREMES(T) BINARY(min, T) BINARY(max, T)

EXTREMES(int)
EXTREMES(u32)
EXTREMES(i64)
EXTREMES(u64)
EXTREMES(float)
EXTREMES(double)
CASE("min", "int and u32", int, 2, min(a, u32(b)))
CASE("max", "int and u32", int, 2, max(a, u32(b)))

// Floats

// Brings an argument into the range for which CUDA states its error.
__device__ float within(float value, float limit) { return fabsf(value) < INFINITY ? fmodf(value, limit) : value; }

__device__ float2 sine_and_cosine(float angle) {
    float2 both;
    __sincosf(angle, &both.x, &both.y);
    return both;
}

BINARY(__fadd_rn, float)
BINARY(__fsub_rn, float)
BINARY(__fmul_rn, float)
BINARY(__fdiv_rn, float)
BINARY(fdividef, float)
TERNARY(__fmaf_rn, float)
UNARY(__frcp_rn, float)
UNARY(__fsqrt_rn, float)
UNARY(__frsqrt_rn, float)
UNARY(__saturatef, float, saturating_nan)
CASE("__isnanf", "float", float, 1, bool(__isnanf(a)))
CASE("__isinff", "float", float, 1, bool(__isinff(a)))
UNARY(rsqrtf, float, ulps(2))
UNARY(rsqrt, double, ulps(2))
UNARY(rcbrtf, float, ulps(2))
UNARY(normcdff, float, ulps(5))
BINARY(__fdividef, float, ulps(2), huge_divisor)
UNARY(__expf, float, ulps(128))
UNARY(__exp10f, float, ulps(128))
UNARY(__logf, float, ulps(3, 0x1p-21))
UNARY(__log2f, float, ulps(2, 0x1p-21))
UNARY(__log10f, float, ulps(3, 0x1p-22))
CASE("__sinf", "float", float, 1, __sinf(within(a, 3.14f)), ulps(0, 0x1p-21))
CASE("__cosf", "float", float, 1, __cosf(within(a, 3.14f)), ulps(0, 0x1p-21))
CASE("__sincosf", "float", float, 1, sine_and_cosine(within(a, 3.14f)), ulps(0, 0x1p-21))
CASE("__tanf", "float", float, 1, __tanf(within(a, 1)), ulps(0, 0x1p-19))
CASE("__powf", "float", float, 2, __powf(a, fabsf(b) > 4 && fabsf(b) < INFINITY ? 3 : b), ulps(512), whole_power)

#define ROUNDINGS(name, T, ...) \
    UNARY(name##_rn, T, __VA_ARGS__) UNARY(name##_rz, T, __VA_ARGS__) UNARY(name##_rd, T, __VA_ARGS__) UNARY(name##_ru, T, __VA_ARGS__)

ROUNDINGS(__float2int, float)
ROUNDINGS(__float2uint, float)
ROUNDINGS(__float2ll, float, nan_to_integer)
ROUNDINGS(__float2ull, float, nan_to_integer)
ROUNDINGS(__double2int, double, nan_to_integer)
UNARY(__int2float_rn, int)
UNARY(__uint2float_rn, u32)
UNARY(__ll2float_rn, i64)
UNARY(__ull2float_rn, u64)
UNARY(__double2float_rn, double)
UNARY(__float_as_int, float)
UNARY(__float_as_uint, float)
UNARY(__int_as_float, int)
UNARY(__uint_as_float, u32)
UNARY(__double_as_longlong, double)
UNARY(__longlong_as_double, i64)

// Half and bfloat16

#define PAIR_UNARY(name, T, ...) CASE(#name, #T "x2", T, 2, name(T##x2(a, b)), __VA_ARGS__)
#define PAIR_BINARY(name, T, ...) CASE(#name, #T "x2", T, 3, name(T##x2(a, b), T##x2(b, c)), __VA_ARGS__)
#define PAIR_TERNARY(name, T, ...) CASE(#name, #T "x2", T, 3, name(T##x2(a, b), T##x2(b, c), T##x2(c, a)), __VA_ARGS__)
#define OPERATOR(sign, T, ...) CASE("operator" #sign, #T, T, 2, a sign b, __VA_ARGS__)
#define PAIR_OPERATOR(sign, T, ...) CASE("operator" #sign, #T "x2", T, 3, T##x2(a, b) sign T##x2(b, c), __VA_ARGS__)
#define ARITHMETIC(sign, name, pair_name, T) \
    OPERATOR(sign, T) OPERATOR(sign##=, T) PAIR_OPERATOR(sign, T) BINARY(name, T) PAIR_BINARY(pair_name, T)
#define CAST(From, To) CASE("static_cast", #From " to " #To, From, 1, static_cast<To>(a))
#define COMPARISON(name, T) BINARY(name, T) PAIR_BINARY(name##2, T)
#define FUNCTION(name, T, ...) UNARY(h##name, T, __VA_ARGS__) PAIR_UNARY(h2##name, T, __VA_ARGS__)

#define SHORT_FLOAT(T)                                                                                   \
    ARITHMETIC(+, __hadd, __hadd2, T) ARITHMETIC(-, __hsub, __hsub2, T)                                  \
    ARITHMETIC(*, __hmul, __hmul2, T) ARITHMETIC(/, __hdiv, __h2div, T)                                  \
    COMPARISON(__heq, T) COMPARISON(__hlt, T) COMPARISON(__hle, T) COMPARISON(__hgt, T) COMPARISON(__hge, T) \
    BINARY(__hne, T, unequal_nan) PAIR_BINARY(__hne2, T, unequal_nans)                                   \
    OPERATOR(==, T) OPERATOR(!=, T) OPERATOR(<, T) OPERATOR(>, T)                                        \
    PAIR_OPERATOR(==, T) PAIR_OPERATOR(!=, T, unequal_pairs)                                             \
    FUNCTION(ceil, T) FUNCTION(floor, T) FUNCTION(rint, T) FUNCTION(trunc, T)                            \
    FUNCTION(sqrt, T, ulps(1)) FUNCTION(rsqrt, T, ulps(1)) FUNCTION(rcp, T, ulps(1))                     \
    FUNCTION(exp, T, ulps(1)) FUNCTION(exp2, T, ulps(1)) FUNCTION(log, T, ulps(1))                       \
    FUNCTION(log2, T, ulps(1)) FUNCTION(sin, T, ulps(1)) FUNCTION(cos, T, ulps(1))                       \
    CASE("operator-", #T ", unary", T, 1, -a) CASE("operator-", #T "x2, unary", T, 2, -T##x2(a, b))      \
    UNARY(__hneg, T) PAIR_UNARY(__hneg2, T) UNARY(__habs, T) PAIR_UNARY(__habs2, T)                      \
    BINARY(__hmax, T) BINARY(__hmin, T) UNARY(__hisnan, T)                                               \
    CASE("__hisinf", #T, T, 1, int(__hisinf(a)), signed_infinity)                                        \
    PAIR_UNARY(__lowhigh2highlow, T) PAIR_UNARY(__low2float, T) PAIR_UNARY(__high2float, T)              \
    CAST(float, T) CAST(double, T) CAST(int, T) CAST(u32, T) CAST(T, float)

SHORT_FLOAT(f16)
OPERATOR(<=, f16, unordered)
OPERATOR(>=, f16, unordered)
TERNARY(__hfma, f16)
PAIR_TERNARY(__hfma2, f16)
UNARY(__half2float, f16)
UNARY(__float2half, float)
UNARY(__float2half_rn, float)
UNARY(__float2half_rz, float)
UNARY(__float2half2_rn, float)
BINARY(__floats2half2_rn, float)
CASE("__float22half2_rn", "float2", float, 2, __float22half2_rn(make_float2(a, b)))
PAIR_UNARY(__half22float2, f16)
UNARY(__int2half_rn, int)
UNARY(__uint2half_rn, u32)
UNARY(__short2half_rn, short)
UNARY(__ushort2half_rn, u16)
UNARY(__half2int_rz, f16)
UNARY(__half2int_rn, f16, truncating)
UNARY(__half_as_short, f16)
UNARY(__half_as_ushort, f16)
UNARY(__short_as_half, short)
UNARY(__ushort_as_half, u16)
BINARY(make_half2, f16)
BINARY(__halves2half2, f16)
UNARY(__half2half2, f16)
PAIR_UNARY(__low2half, f16)
PAIR_UNARY(__high2half, f16)
PAIR_UNARY(__low2half2, f16)
PAIR_UNARY(__high2half2, f16)
PAIR_BINARY(__lows2half2, f16)
PAIR_BINARY(__highs2half2, f16)

SHORT_FLOAT(bf16)
OPERATOR(<=, bf16)
OPERATOR(>=, bf16)
TERNARY(__hfma, bf16, rounding_twice)
PAIR_TERNARY(__hfma2, bf16, rounding_both_twice)
PAIR_BINARY(__hmax2, bf16)
PAIR_BINARY(__hmin2, bf16)
UNARY(__bfloat162float, bf16)
UNARY(__float2bfloat16, float)
UNARY(__double2bfloat16, double)
CASE("__float22bfloat162_rn", "float2", float, 2, __float22bfloat162_rn(make_float2(a, b)))
PAIR_UNARY(__bfloat1622float2, bf16)
UNARY(__bfloat16_as_short, bf16)
UNARY(__bfloat16_as_ushort, bf16)
UNARY(__short_as_bfloat16, short)
UNARY(__ushort_as_bfloat16, u16)
BINARY(__halves2bfloat162, bf16)
UNARY(__bfloat162bfloat162, bf16)
PAIR_UNARY(__low2bfloat16, bf16)
PAIR_UNARY(__high2bfloat16, bf16)
PAIR_BINARY(__lows2bfloat162, bf16)
PAIR_BINARY(__highs2bfloat162, bf16)

// 8-bit floats

// One code for all NaNs.
__device__ int e4m3(int code) { return (code & 0x7f) == 0x7f ? 0x7f : code & 0xff; }
__device__ int e5m2(int code) { return (code & 0x7f) > 0x7c ? 0x7f : code & 0xff; }

#define SMALL_FLOAT(kind, KIND)                                                                                       \
    CASE("__hip_fp8_" #kind, "from float", float, 1, kind(__hip_fp8_##kind(a).__x), saturating_infinity)              \
    CASE("__hip_fp8_" #kind, "from double", double, 1, kind(__hip_fp8_##kind(a).__x), saturating_infinity)            \
    CASE("__hip_fp8_" #kind, "from f16", f16, 1, kind(__hip_fp8_##kind(a).__x), saturating_infinity)                  \
    CASE("__hip_fp8_" #kind, "from bf16", bf16, 1, kind(__hip_fp8_##kind(a).__x), saturating_infinity)                \
    CASE("__hip_fp8_" #kind, "from int", int, 1, kind(__hip_fp8_##kind(a).__x))                                       \
    CASE("__hip_fp8_" #kind, "to float", u16, 1, float(from_bits<__hip_fp8_##kind>(a)))                               \
    CASE("__hip_fp8x2_" #kind, "from float2", float, 2,                                                               \
         kind(__hip_fp8x2_##kind(make_float2(a, b)).__x) | kind(__hip_fp8x2_##kind(make_float2(a, b)).__x >> 8) << 8, \
         saturating_infinities)                                                                                       \
    CASE("__hip_fp8x2_" #kind, "to float2", u16, 1, from_bits<__hip_fp8x2_##kind>(a).operator float2())               \
    CASE("__hip_fp8x2_" #kind, "to f16x2", u16, 1, from_bits<__hip_fp8x2_##kind>(a).operator __half2())               \
    CASE("__hip_cvt_float_to_fp8", #kind ", saturating", float, 1, kind(__hip_cvt_float_to_fp8(a, __HIP_SATFINITE, KIND)), saturating_infinity) \
    CASE("__hip_cvt_float_to_fp8", #kind, float, 1, kind(__hip_cvt_float_to_fp8(a, __HIP_NOSAT, KIND)), past_##kind)

SMALL_FLOAT(e4m3, __HIP_E4M3)
SMALL_FLOAT(e5m2, __HIP_E5M2)

// Lanes

// The blocks take turns at 1, 2, 4, 8, 16 and 32.
__device__ int width() { return 1 << blockIdx.x % 6; }

// In turn by block: no lane, a few, about half, nearly all, and all.
__device__ int vote(u32 value) {
    const u32 limits[] = {0, 1, 32, 63, 64};
    return (value * 0x9e3779b9 >> 26) < limits[blockIdx.x % 5] ? -2 : 0;
}

// Each half of the wave, on a branch of its own.
#define IN_HALVES(name, ...) (threadIdx.x & 16 ? name(0xffff0000ull, __VA_ARGS__) : name(0xffffull, __VA_ARGS__))

#define SHUFFLE(name, ...)                                                                                       \
    CASE(#name, "u32, each width", u32, 2, name(a, b & 63, width()), __VA_ARGS__)                                \
    CASE(#name, "u32, no width", u32, 2, name(a, b & 31))                                                        \
    CASE(#name, "float, each width", float, 2, name(a, bits_of(b) & 31, width()))                                \
    CASE(#name "_sync", "u32, each width", u32, 2, name##_sync(everyone, a, b & 63, width()), __VA_ARGS__)       \
    CASE(#name "_sync", "u64, each width", u64, 2, name##_sync(everyone, a, b & 31, width()))                    \
    CASE(#name "_sync", "double, each width", double, 2, name##_sync(everyone, a, bits_of(b) & 31, width()))     \
    CASE(#name "_sync", "f16x2, each width", f16, 2, name##_sync(everyone, f16x2(a, b), bits_of(b) & 31, width())) \
    CASE(#name "_sync", "u32, half waves", u32, 2, IN_HALVES(name##_sync, a, b & 15, 16))

SHUFFLE(__shfl)
SHUFFLE(__shfl_up, far_lane)
SHUFFLE(__shfl_down, far_lane)
SHUFFLE(__shfl_xor, far_lane)
CASE("__shfl", "int, any source", int, 2, __shfl(a, b, width()))

#define MASKED(name, T, argument)                                   \
    CASE(#name, #T, T, 1, u32(name(everyone, argument)))            \
    CASE(#name, #T ", half waves", T, 1, u32(IN_HALVES(name, argument)))

CASE("__ballot", "u32", u32, 1, __ballot(vote(a)))
CASE("__any", "u32", u32, 1, __any(vote(a)))
CASE("__all", "u32", u32, 1, __all(vote(a)))
CASE("__match_any", "u32", u32, 1, __match_any(a % 7))
MASKED(__ballot_sync, u32, vote(a))
MASKED(__any_sync, u32, vote(a))
MASKED(__all_sync, u32, vote(a))
MASKED(__match_any_sync, u64, a & 0x300000001)
MASKED(__reduce_add_sync, int, a)
MASKED(__reduce_min_sync, int, a)
MASKED(__reduce_max_sync, int, a)
MASKED(__reduce_min_sync, u32, a)
MASKED(__reduce_max_sync, u32, a)
MASKED(__reduce_and_sync, u32, ~(1u << a % 32))
MASKED(__reduce_or_sync, u32, 1u << a % 32)
MASKED(__reduce_xor_sync, u32, a)
CASE("__activemask", "", u32, 1, (__syncwarp(), __activemask()))
CASE("__lane_id", "", u32, 1, __lane_id())
CASE("__lanemask_eq", "", u32, 1, __lanemask_eq())
CASE("__lanemask_lt", "", u32, 1, __lanemask_lt())
CASE("__syncthreads_count", "u32", u32, 1, __syncthreads_count(vote(a)))
CASE("__syncthreads_and", "u32", u32, 1, __syncthreads_and(vote(a)))
CASE("__syncthreads_or", "u32", u32, 1, __syncthreads_or(vote(a)))

// Memory and atomics

__device__ u32 table[] = {3, 1, 4, 1, 5, 9, 2, 6};

CASE("__ldg", "u32", u32, 1, __ldg(table + a % 8))

__device__ u64 cells[most_inputs];

// What the operation leaves in a cell of the thread's own. The bits are inverted if it does not return what was there.
template <typename T, typename Operation>
__device__ T left_by(T before, Operation operation) {
    T * cell = reinterpret_cast<T *>(cells + blockIdx.x * block_size + threadIdx.x);
    *cell = before;
    const T returned = operation(cell);
    __threadfence();
    const u64 after = bits_of(*static_cast<volatile T *>(cell));
    return from_bits<T>(bits_of(returned) == bits_of(before) ? after : ~after);
}

// What a whole block leaves in one shared cell.
template <typename T, typename Operation>
__device__ T left_by_block(T before, Operation operation) {
    __shared__ T cell;
    if (!threadIdx.x) {
        cell = before;
    }
    __syncthreads();
    operation(&cell);
    __syncthreads();
    return cell;
}

#define ALONE(name, T, ...) CASE(#name, #T, T, 2, left_by(a, [=](T * cell) { return name(cell, b); }), __VA_ARGS__)
#define ATOMIC(name, T, ...) ALONE(name, T, __VA_ARGS__) ALONE(name##_system, T, __VA_ARGS__)
#define CONTENDED(name, T, value) CASE(#name, #T ", by a block", T, 2, left_by_block(a, [=](T * cell) { return name(cell, value); }))
#define INTEGER_ATOMIC(name) ATOMIC(name, int) ATOMIC(name, u32) CONTENDED(name, int, b)
#define SWAP(name, T) CASE(#name, #T, T, 3, left_by(a, [=](T * cell) { return name(cell, b, c); }))

INTEGER_ATOMIC(atomicAdd)
INTEGER_ATOMIC(atomicSub)
INTEGER_ATOMIC(atomicMin)
INTEGER_ATOMIC(atomicMax)
INTEGER_ATOMIC(atomicAnd)
INTEGER_ATOMIC(atomicOr)
INTEGER_ATOMIC(atomicXor)
ATOMIC(atomicAdd, u64)
ATOMIC(atomicAdd, float, flushing)
ATOMIC(atomicAdd, double)
ATOMIC(atomicMin, u64)
ATOMIC(atomicMax, u64)
ATOMIC(atomicMin, i64)
ATOMIC(atomicMax, i64)
ATOMIC(atomicAnd, u64)
ATOMIC(atomicOr, u64)
ATOMIC(atomicXor, u64)
ATOMIC(atomicExch, int)
ATOMIC(atomicExch, u64)
ATOMIC(atomicExch, float)
ALONE(atomicInc, u32)
ALONE(atomicDec, u32)
CONTENDED(atomicInc, u32, 99)
CONTENDED(atomicDec, u32, 99)
SWAP(atomicCAS, int)
SWAP(atomicCAS, u32)
SWAP(atomicCAS, u64)
SWAP(atomicCAS_system, u32)

struct Tally {
    int close = 0, expected = 0, wrong = 0;
    std::string examples;
};

Tally compare(const Case & one, const Outcome & own, const std::vector<u64> & recorded) {
    const Format format = own.format;
    Tally tally;
    for (size_t index = 0; index < recorded.size(); ++index) {
        bool is_same = true, is_close = true;
        for (int element = 0; element < format.count; ++element) {
            const u64 ours = format.element(own.results[index], element), theirs = format.element(recorded[index], element);
            is_same &= Rule().is_close(format, ours, theirs);
            is_close &= one.rule.is_close(format, ours, theirs);
        }
        const double a = own.arguments[0][index], b = own.arguments[1][index], c = own.arguments[2][index];
        if (is_close) {
            tally.close += !is_same;
        } else if (one.rule.difference.applies && one.rule.difference.applies(a, b, c)) {
            ++tally.expected;
        } else if (++tally.wrong <= 3) {
            tally.examples += "    on";
            for (int argument = 0; argument < one.arity; ++argument) {
                tally.examples += harness::format(" %.10g", own.arguments[argument][index]);
            }
            tally.examples += harness::format(": 0x%llx, and 0x%llx recorded\n", own.results[index], recorded[index]);
        }
    }
    return tally;
}

int main(int argc, char ** argv) {
    const bool records = argc == 3 && argv[1] == std::string("record");
    if (!records && (argc != 3 || argv[1] != std::string("compare"))) {
        harness::fail("usage: intrinsics record|compare FILE");
    }
    FILE * file = fopen(argv[2], records ? "wb" : "rb");
    if (!file) {
        harness::fail("cannot open the file");
    }
    std::set<std::string> names;
    long calls = 0;
    int same = 0, close = 0, expected = 0, wrong = 0;
    for (const Case & one : cases) {
        const size_t count = std::max(block_size, 1 << 5 * one.arity) + seeded;
        const Outcome own = one.run(int(count));
        std::vector<u64> recorded(count);
        if ((records ? fwrite(own.results.data(), sizeof(u64), count, file) : fread(recorded.data(), sizeof(u64), count, file)) != count) {
            harness::fail(records ? "cannot write the file" : "the file is too short");
        }
        if (records) {
            continue;
        }
        const Tally tally = compare(one, own, recorded);
        const char * reason = one.rule.difference.reason;
        printf("%-24s %-26s", one.name.c_str(), one.types.c_str());
        if (tally.wrong) {
            printf("DIFFERS on %d of %zu\n%s", tally.wrong, count, tally.examples.c_str());
        } else if (tally.expected) {
            printf("differs as expected on %d of %zu: %s\n", tally.expected, count, reason);
        } else if (reason) {
            // The emulator has then taken CUDA's side.
            printf("AGREES, but should not: %s\n", reason);
        } else if (tally.close) {
            printf("within tolerance on %d of %zu\n", tally.close, count);
        } else {
            printf("same on all %zu\n", count);
        }
        ++(tally.wrong || (reason && !tally.expected) ? wrong : tally.expected ? expected : tally.close ? close : same);
        names.insert(one.name);
        calls += count;
    }
    if (!records) {
        printf("%zu intrinsics in %zu forms, %ld calls: ", names.size(), cases.size(), calls);
        printf("%d forms the same, %d within tolerance, %d differ as expected, %d wrong\n", same, close, expected, wrong);
    }
    return fclose(file) || wrong;
}
