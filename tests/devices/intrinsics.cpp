// Known values of the emulator's intrinsics, for test_intrinsics.py. With an argument, it commits that misuse.

#include <patchforge/harness.h>

std::string first_failure;

void expect(bool holds, const char * claim, int line) {
    if (!holds && first_failure.empty()) {
        first_failure = harness::format("line %d, thread %u: %s", line, threadIdx.x, claim);
    }
}

#define EXPECT(...) expect(__VA_ARGS__, #__VA_ARGS__, __LINE__)

constexpr uint64_t everyone = ~uint64_t(0) >> (64 - WARP_SIZE);

__device__ int own_lane() { return threadIdx.x % WARP_SIZE; }

// It differs between waves, so a value from the wrong one shows.
__device__ int token(int lane) { return 1000 * (1 + threadIdx.x / WARP_SIZE) + lane; }

__global__ void permutes() {
    EXPECT(__builtin_amdgcn_perm(0x77665544, 0x33221100, 0x00070403) == 0x00774433);
    EXPECT(__builtin_amdgcn_perm(0x77665544, 0x33221100, 0xff0d0c01) == 0xffff0011);
    EXPECT(__builtin_amdgcn_perm(0x00800080, 0x00808000, 0x0b0a0908) == 0x000000ff);
    EXPECT(__builtin_amdgcn_perm(0x00008000, 0x80000000, 0x0b0a0908) == 0x00ffff00);
    EXPECT(__builtin_amdgcn_perm(0x80000000, 0x00000000, 0x0b0a0908) == 0xff000000);
    EXPECT(__byte_perm(0x33221100, 0x77665544, 0xffff0f43) == 0x00774433);
    EXPECT(__builtin_amdgcn_alignbit(0x01234567, 0x89abcdef, 36) == 0x789abcde);
    EXPECT(__builtin_amdgcn_alignbyte(0x01234567, 0x89abcdef, 3) == 0x23456789);
    EXPECT(__builtin_amdgcn_ubfe(0x89abcdef, 8, 12) == 0xbcd);
    EXPECT(__builtin_amdgcn_ubfe(0x89abcdef, 28, 8) == 8);
    EXPECT(__builtin_amdgcn_ubfe(0x89abcdef, 0, 32) == 0);

    uint32_t word;
    asm("v_perm_b32 %0, %1, %2, %3" : "=v"(word) : "v"(0x77665544u), "v"(0x33221100u), "v"(0x00070403));
    EXPECT(word == 0x00774433);
    // Selectors 9 and 12 give the signs of bytes 1 and 4, and the upper half of the selector counts for nothing.
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(0x33221100u), "r"(0x77665584u), "r"(0xffff7c92u));
    EXPECT(word == 0x77ff0022);
}

__global__ void dot_products() {
    // Signed, the bytes are 2, 127, -128, -1 and 3, -2, 1, -128.
    const int a = 0xff807f02, b = 0x8001fe03;
    EXPECT(__builtin_amdgcn_sudot4(true, a, true, b, 10, false) == 10 + 6 - 254 - 128 + 128);
    EXPECT(__builtin_amdgcn_sudot4(true, a, false, b, 10, false) == 10 + 6 + 127 * 254 - 128 - 128);
    EXPECT(__builtin_amdgcn_sudot4(false, a, true, b, 10, false) == 10 + 6 - 254 + 128 - 255 * 128);
    EXPECT(__builtin_amdgcn_sudot4(false, a, false, b, 10, false) == 10 + 6 + 127 * 254 + 128 + 255 * 128);
    EXPECT(__builtin_amdgcn_sdot4(1, 1, INT_MAX, false) == INT_MIN);
    EXPECT(__builtin_amdgcn_sdot4(1, 1, INT_MAX, true) == INT_MAX);
    EXPECT(__builtin_amdgcn_sdot4(0xff, 1, INT_MIN, true) == INT_MIN);
    EXPECT(__builtin_amdgcn_udot4(0xff, 2, UINT_MAX, false) == 509);
    EXPECT(__builtin_amdgcn_udot4(0xff, 2, UINT_MAX, true) == UINT_MAX);
    EXPECT(__builtin_amdgcn_sdot8(0xf0000087, 0x300000f2, 1, false) == 1 + 14 + 8 - 3);
    EXPECT(__builtin_amdgcn_sudot8(false, 0xf0000087, true, 0x300000f2, 1, false) == 1 + 14 - 8 + 45);

    // The products are beyond a half's range.
    const half2 x{1024.0f, -0.5f}, y{512.0f, 3.0f};
    EXPECT(__builtin_amdgcn_fdot2(x, y, 0.25f, false) == 524286.75f);
    float sum = 0.25f;
    asm volatile("v_dot2_f32_f16 %0, %1, %2, %0" : "+v"(sum) : "v"(x), "v"(y));
    EXPECT(sum == 524286.75f);
    int total = 10;
    asm volatile("v_dot4_i32_i8 %0, %1, %2, %0" : "+v"(total) : "v"(a), "v"(b));
    EXPECT(total == -238);
}

__global__ void approximations() {
    EXPECT(__builtin_amdgcn_rcpf(4) == 0.25f && __builtin_amdgcn_rsqf(4) == 0.5f && __builtin_amdgcn_sqrtf(4) == 2);
    // Both have the base 2.
    EXPECT(__builtin_amdgcn_exp2f(3) == 8 && __builtin_amdgcn_logf(8) == 3);
}

__global__ void moves_between_lanes() {
    const int lane = own_lane(), own = token(lane);
    EXPECT(__builtin_amdgcn_wavefrontsize() == WARP_SIZE);
    EXPECT(__builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0)) == lane);
    EXPECT(__builtin_amdgcn_mbcnt_hi(1, __builtin_amdgcn_mbcnt_lo(6, 10)) == 10 + (lane > 1) + (lane > 2) + (lane > 32));
    EXPECT(__builtin_amdgcn_readlane(own, WARP_SIZE - 3) == token(WARP_SIZE - 3));
    EXPECT(__builtin_amdgcn_ds_bpermute(4 * (lane + 5) + 3, own) == token((lane + 5) % WARP_SIZE));
    // Swap groups of 16, reverse groups of 32, broadcast lane 3 of each 8, and rotate each 4.
    EXPECT(__builtin_amdgcn_ds_swizzle(own, 0x401f) == token(lane ^ 16));
    EXPECT(__builtin_amdgcn_ds_swizzle(own, 0x7c1f) == token(lane / 32 * 32 + 31 - lane % 32));
    EXPECT(__builtin_amdgcn_ds_swizzle(own, 0x0078) == token(lane / 8 * 8 + 3));
    EXPECT(__builtin_amdgcn_ds_swizzle(own, 0x8039) == token(lane / 4 * 4 + (lane + 1) % 4));
    if (lane >= 5) {
        EXPECT(__builtin_amdgcn_readfirstlane(own) == token(5));
        EXPECT(__builtin_amdgcn_ds_bpermute(4 * (lane - 1), own) == (lane == 5 ? 0 : token(lane - 1)));
        EXPECT(__activemask() == everyone >> 5 << 5);
    }
}

__global__ void whole_waves() {
    const int lane = own_lane(), own = token(lane), last = WARP_SIZE - 1;
    EXPECT(__shfl(own, -1) == token(last));
    EXPECT(__shfl_up(own, 32) == token(lane < 32 ? lane : lane - 32));
    EXPECT(__shfl_down(own, 33) == token(lane + 33 > last ? lane : lane + 33));
    EXPECT(__shfl_xor(own, 33) == token(WARP_SIZE == 32 ? lane : lane ^ 33));
    EXPECT(__shfl_xor(own, 1, 32) == token(lane ^ 1));
    EXPECT(__ballot(lane % 2) == (0xaaaaaaaaaaaaaaaa & everyone));
    EXPECT(__builtin_amdgcn_ballot_w32(lane == 31) == 0x80000000);
    EXPECT(__builtin_amdgcn_ballot_w64(lane == last) == uint64_t(1) << last);
    EXPECT(__any(lane == last));
    EXPECT(!__all(lane != last));
    EXPECT(__all_sync(~0ull, 1));
    EXPECT(__match_any(lane % 2) == (0x5555555555555555ull << lane % 2 & everyone));
    EXPECT(__reduce_add_sync(~0ull, lane) == last * WARP_SIZE / 2);
}

// Small whole numbers, so that every format holds them and their sums exactly. No matrix is symmetric.
__device__ int a_at(int row, int k) { return (3 * row + 5 * k + row * k + token(0) / 1000) % 13 - 6; }
__device__ int b_at(int k, int column) { return (7 * k + 2 * column + k * k * column) % 11 - 5; }
__device__ int c_at(int row, int column) { return 16 * row - column; }

constexpr int registers = 16 * 16 / WARP_SIZE;

#if WARP_SIZE == 32
#define WMMA(name) __builtin_amdgcn_wmma_##name##_w32
#else
#define WMMA(name) __builtin_amdgcn_wmma_##name##_w64
#endif

// A lane's share of the three matrices.
template <typename A, typename B, typename C>
struct Tiles {
    std::array<A, 16> a;
    std::array<B, 16> b;
    std::array<C, registers> c;

    static int row_of(int index) { return WARP_SIZE / 16 * index + own_lane() / 16; }

    Tiles() {
        for (int k = 0; k < 16; ++k) {
            a[k] = A(a_at(own_lane() % 16, k));
            b[k] = B(b_at(k, own_lane() % 16));
        }
        for (int index = 0; index < registers; ++index) {
            c[index] = C(c_at(row_of(index), own_lane() % 16));
        }
    }

    std::array<C, registers> plain_product() const {
        std::array<C, registers> d = c;
        for (int index = 0; index < registers; ++index) {
            for (int k = 0; k < 16; ++k) {
                d[index] += C(A(a_at(row_of(index), k))) * C(B(b_at(k, own_lane() % 16)));
            }
        }
        return d;
    }
};

template <typename A, typename B>
__device__ void multiply_bytes() {
    const Tiles<A, B, int> tiles;
    EXPECT(WMMA(i32_16x16x16_iu8)(std::is_signed_v<A>, tiles.a, std::is_signed_v<B>, tiles.b, tiles.c, false) == tiles.plain_product());
}

__global__ void integer_wmma() {
    multiply_bytes<int8_t, int8_t>();
    multiply_bytes<int8_t, uint8_t>();
    multiply_bytes<uint8_t, int8_t>();
    multiply_bytes<uint8_t, uint8_t>();

    Tiles<uint8_t, uint8_t, int> tiles;
    tiles.a.fill(255);
    tiles.b.fill(255);
    tiles.c.fill(INT_MAX);
    EXPECT(WMMA(i32_16x16x16_iu8)(false, tiles.a, false, tiles.b, tiles.c, true)[1] == INT_MAX);
    EXPECT(WMMA(i32_16x16x16_iu8)(false, tiles.a, false, tiles.b, tiles.c, false)[1] == INT_MIN + 16 * 255 * 255 - 1);
}

__global__ void float_wmma() {
    const Tiles<half, half, float> halves;
    const Tiles<hip_bfloat16, hip_bfloat16, float> bfloats;
    const auto product = halves.plain_product();
    EXPECT(WMMA(f32_16x16x16_f16)(halves.a, halves.b, halves.c) == product);
    EXPECT(WMMA(f32_16x16x16_bf16)(bfloats.a, bfloats.b, bfloats.c) == product);

    for (const bool upper : {false, true}) {
        std::array<half, 2 * registers> c;
        for (int index = 0; index < 2 * registers; ++index) {
            c[index] = index % 2 == upper ? halves.c[index / 2] : 0.5f;
        }
        const auto d = WMMA(f16_16x16x16_f16)(halves.a, halves.b, c, upper);
        for (int index = 0; index < registers; ++index) {
            EXPECT(float(d[2 * index + upper]) == product[index]);
        }
    }

    // A subnormal bfloat16 counts as zero. Sums in half precision are rounded on the way, so 2048 + 1 stays 2048.
    auto tiny = bfloats.a, huge = bfloats.b;
    tiny.fill(hip_bfloat16(0x1p-127f)), huge.fill(hip_bfloat16(0x1p127f));
    EXPECT(WMMA(f32_16x16x16_bf16)(tiny, huge, bfloats.c) == bfloats.c);
    auto ones = halves.a, fractions = halves.b;
    std::array<half, 2 * registers> large;
    ones.fill(1.0f), fractions.fill(0.5f), large.fill(2048.0f);
    EXPECT(float(WMMA(f16_16x16x16_f16)(ones, fractions, large, false)[0]) == 2048);

    // The second group of 16 lanes must bring its own copy of A.
    auto spoilt = halves.a;
    if (own_lane() >= 16) {
        spoilt.fill(0.0f);
    }
    EXPECT(WMMA(f32_16x16x16_f16)(spoilt, halves.b, halves.c) == (own_lane() < 16 ? product : halves.c));
}

__global__ void floats_unlike_cuda() {
    EXPECT(std::isnan(__saturatef(NAN)) && std::signbit(__saturatef(-0.0f)));
    EXPECT(__fdividef(0x1p127f, 0x1p127f) == 1);
    EXPECT(__powf(-2, 3) == -8 && __powf(0, 0) == 1);
    EXPECT(__double2int_rn(NAN) == 0 && __float2ll_rz(NAN) == 0 && __float2ull_rz(NAN) == 0);
    float total = 0x1p-149f;
    atomicAdd(&total, 0x1p-149f);
    EXPECT(total == 0x1p-148f);
}

__global__ void halves_unlike_cuda() {
    const half one = 1.0f, two = 2.0f, nan = NAN;
    EXPECT(__half2int_rn(1.75f) == 1 && __half2int_rn(-1.75f) == -1);
    EXPECT(one <= nan && nan >= one && one <= one && one >= one && !(two <= one) && !(one >= two));
    EXPECT(!__hle(one, nan) && !__hge(nan, one) && !(one <= NAN));
    EXPECT(__hne(one, nan) && __low2float(__hne2(half2(nan, one), half2(one, one))) == 1);
    EXPECT(half2(one, one) != half2(one, two) && !(half2(one, two) != half2(one, two)));
    EXPECT(__hisinf(half(-INFINITY)) == 1 && __hisinf(__hip_bfloat16(-INFINITY)) == 1);

    // Of the two bfloat16 types, only the older one compares as a half does.
    EXPECT(hip_bfloat16(1.0f) <= hip_bfloat16(NAN) && !(__hip_bfloat16(1.0f) <= __hip_bfloat16(NAN)));
    // 7 * 37 is a tie between 258 and 260. Rounded once, the sum would be 258.
    EXPECT(float(__hfma(__hip_bfloat16(7), __hip_bfloat16(37), __hip_bfloat16(-0x1p-40f))) == 260);
}

__global__ void small_floats() {
    EXPECT(__hip_fp8_e4m3(1e9f).__x == 0x7e && __hip_fp8_e4m3(INFINITY).__x == 0x7f);
    EXPECT(__hip_fp8_e5m2(-1e9f).__x == 0xfb && __hip_fp8_e5m2(-INFINITY).__x == 0xfc);
    EXPECT(__hip_cvt_float_to_fp8(448, __HIP_NOSAT, __HIP_E4M3) == 0x7e);
    EXPECT(__hip_cvt_float_to_fp8(449, __HIP_NOSAT, __HIP_E4M3) == 0x7f);
    EXPECT(__hip_cvt_float_to_fp8(57345, __HIP_NOSAT, __HIP_E5M2) == 0x7c);

    EXPECT(__hip_fp8_e4m3_fnuz(1.0f).__x == 0x40 && __hip_fp8_e5m2_fnuz(1.0f).__x == 0x40);
    EXPECT(float(__hip_fp8_e4m3_fnuz(1e9f)) == 240 && float(__hip_fp8_e5m2_fnuz(-1e9f)) == -57344);
    EXPECT(__hip_fp8_e4m3_fnuz(0x1p-10f).__x == 1 && __hip_fp8_e5m2_fnuz(0x1p-17f).__x == 1);
    EXPECT(__hip_fp8_e4m3_fnuz(-0.0f).__x == 0 && __hip_fp8_e4m3_fnuz(-0x1p-11f).__x == 0);
    EXPECT(__hip_fp8_e4m3_fnuz(NAN).__x == 0x80 && __hip_fp8_e5m2_fnuz(INFINITY).__x == 0x80);
    EXPECT(std::isnan(float(__hip_fp8_e4m3_fnuz(NAN))));
}

__global__ void extremes() {
    EXPECT(std::signbit(min(0.0f, -0.0f)) && std::signbit(min(-0.0, 0.0)));
    EXPECT(!std::signbit(max(-0.0f, 0.0f)) && !std::signbit(max(0.0, -0.0)));
    EXPECT(min(NAN, 1.0f) == 1 && max(1.0f, NAN) == 1);
    static_assert(min(2, 3u) == 2 && max(1.0f, 1.0f) == 1);

    // CUDA has no such atomics for floats.
    float cell = -2;
    EXPECT(atomicMax(&cell, -1.0f) == -2 && atomicMin(&cell, -3.0f) == -1 && atomicSub(&cell, 0.5f) == -3);
    EXPECT(unsafeAtomicAdd(&cell, NAN) == -3.5f && std::isnan(atomicCAS(&cell, cell, 4.0f)) && cell == 4);
    // An unsigned result would make this huge.
    EXPECT(__ffs(0) - 1 < 0 && __ffsll(0) - 1 < 0);
}

__global__ void vectors() {
    static_assert(alignof(int4) == 16 && alignof(char4) == 4 && sizeof(float3) == 12);
    EXPECT(make_int4(1, 2, 3, 4) * 2 + make_int4(10, 20, 30, 40) == make_int4(12, 24, 36, 48));
    EXPECT(1.0f - make_float2(0.25f, 3) == -make_float2(-0.75f, 2));
    EXPECT(make_uint3(1, 2, 3) != make_uint3(1, 2, 4));
    uchar2 bytes = make_uchar2(0x81, 3);
    bytes <<= 1;
    EXPECT(bytes == make_uchar2(2, 6));
}

__global__ void misuse(const std::string & name) {
    const Tiles<half, half, float> tiles;
    if (name == "wmma-in-a-branch" && own_lane()) {
        WMMA(f32_16x16x16_f16)(tiles.a, tiles.b, tiles.c);
    } else if (name == "mask-without-the-caller") {
        __shfl_sync(0xffffull, 1, 0);
    } else if (name == "rotating-swizzle") {
        __builtin_amdgcn_ds_swizzle(1, 0xc020);
    } else if (name == "clamped-fdot2") {
        __builtin_amdgcn_fdot2(half2(), half2(), 0, true);
    }
}

void check(const char * name, void (*kernel)()) {
    harness::Cases cases(false);
    cases.start(name);
    first_failure.clear();
    kernel<<<1, 2 * WARP_SIZE>>>();
    cases.finish(first_failure.empty(), first_failure);
}

int main(int argc, char ** argv) {
    if (argc > 1) {
        misuse<<<1, WARP_SIZE>>>(argv[1]);
        return 0;
    }
    check("permutes", permutes);
    check("dot products", dot_products);
    check("approximations", approximations);
    check("moves between lanes", moves_between_lanes);
    check("whole waves", whole_waves);
    check("integer WMMA", integer_wmma);
    check("float WMMA", float_wmma);
    check("floats unlike CUDA's", floats_unlike_cuda);
    check("halves unlike CUDA's", halves_unlike_cuda);
    check("8-bit floats", small_floats);
    check("extremes", extremes);
    check("vectors", vectors);
}
