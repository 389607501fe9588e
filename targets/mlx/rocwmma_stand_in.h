// The part of rocWMMA that MLX and its patches use: tiles of 16 x 16 x 16 with sums in float, for gfx11.
#ifndef PATCHFORGE_ROCWMMA_STAND_IN
#define PATCHFORGE_ROCWMMA_STAND_IN

#ifdef __HIP__
#include <hip/hip_bfloat16.h>
#include <hip/hip_runtime.h>
#endif
#include <type_traits>

// On RDNA3's instruction. Lane l holds row l % 16 of A and column l % 16 of B, and its sum r is in row 2 r + l / 16.
namespace rocwmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };

template <typename Use, int M, int N, int K, typename T, typename Layout = void>
struct fragment {
    static_assert(M == 16 && N == 16 && K == 16 && sizeof(T) == 2);
    static constexpr bool is_bf16 = std::is_same_v<T, hip_bfloat16>;
    // Whether a lane's values lie side by side in memory.
    static constexpr bool is_dense = std::is_same_v<Use, matrix_a> == std::is_same_v<Layout, row_major>;
    short __attribute__((vector_size(32))) values;
};

template <>
struct fragment<accumulator, 16, 16, 16, float> {
    float __attribute__((vector_size(32))) values;
};

using Sums = fragment<accumulator, 16, 16, 16, float>;

__device__ __forceinline__ void fill_fragment(Sums & sums, float value) {
    for (int r = 0; r < 8; ++r) {
        sums.values[r] = value;
    }
}

template <typename Fragment, typename T>
__device__ __forceinline__ void load_matrix_sync(Fragment & tile, const T * data, unsigned stride) {
    if constexpr (Fragment::is_dense) {
        __builtin_memcpy(&tile.values, __builtin_assume_aligned(data + threadIdx.x % 16 * stride, 16), sizeof(tile.values));
    } else {
        for (int k = 0; k < 16; ++k) {
            tile.values[k] = __builtin_bit_cast(short, data[k * stride + threadIdx.x % 16]);
        }
    }
}

template <typename A, typename B>
__device__ __forceinline__ void mma_sync(Sums & result, const A & a, const B & b, const Sums & sums) {
    if constexpr (A::is_bf16) {
        result.values = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(a.values, b.values, sums.values);
    } else {
#ifdef __HIP__
        using Halves = _Float16 __attribute__((vector_size(32)));
        result.values = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(Halves(a.values), Halves(b.values), sums.values);
#else
        static_assert(A::is_bf16, "no harness multiplies halves");
#endif
    }
}

__device__ __forceinline__ void synchronize_workgroup() {
    __syncthreads();
}

__device__ __forceinline__ void store_matrix_sync(float * data, const Sums & sums, unsigned stride, layout_t) {
    for (int r = 0; r < 8; ++r) {
        data[(2 * r + threadIdx.x % 32 / 16) * stride + threadIdx.x % 16] = sums.values[r];
    }
}

} // namespace rocwmma

#endif
