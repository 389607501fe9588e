// rocWMMA for tiles of 16 x 16 x 16 in bf16: ROCm's own where it is installed, or else a stand-in.

#if defined(__CUDACC__) && !defined(__HIP__)

#include <cuda_bf16.h>
#include <mma.h>

#define ROCM_HAS_WMMA 1

inline bool finds_matrix_units() {
    int generation = 0;
    harness::require(cudaDeviceGetAttribute(&generation, cudaDevAttrComputeCapabilityMajor, 0));
    return generation >= 8;
}

namespace rocwmma {

using nvcuda::wmma::accumulator, nvcuda::wmma::matrix_a, nvcuda::wmma::matrix_b, nvcuda::wmma::row_major, nvcuda::wmma::col_major;
using nvcuda::wmma::fill_fragment, nvcuda::wmma::mma_sync, nvcuda::wmma::store_matrix_sync, nvcuda::wmma::mem_row_major;

template <typename Use, int M, int N, int K, typename T, typename Layout = void>
using fragment = nvcuda::wmma::fragment<Use, M, N, K, std::conditional_t<std::is_same_v<T, float>, float, __nv_bfloat16>, Layout>;

template <typename Fragment>
__device__ __forceinline__ void load_matrix_sync(Fragment & tile, const hip_bfloat16 * data, unsigned stride) {
    nvcuda::wmma::load_matrix_sync(tile, reinterpret_cast<const __nv_bfloat16 *>(data), stride);
}

} // namespace rocwmma

#else

#if defined(__HIP__) && __has_include(<rocwmma/rocwmma.hpp>)
#define HAS_ROCWMMA 1
#else
#define HAS_ROCWMMA 0
#endif

#if defined(__HIP_DEVICE_COMPILE__) && !defined(__GFX11__) && !(HAS_ROCWMMA && defined(__GFX12__)) || WARP_SIZE != 32
#define ROCM_HAS_WMMA 0
#else
#define ROCM_HAS_WMMA 1
#endif

inline bool finds_matrix_units() {
#ifdef __HIP__
    hipDeviceProp_t device;
    harness::require(hipGetDeviceProperties(&device, 0));
    return !strncmp(device.gcnArchName, "gfx11", 5) || (HAS_ROCWMMA && !strncmp(device.gcnArchName, "gfx12", 5));
#else
    return true; // Also with 64 lanes, as on CDNA.
#endif
}

#if ROCM_HAS_WMMA && HAS_ROCWMMA
#include <rocwmma/rocwmma.hpp>
#elif ROCM_HAS_WMMA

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
    static_assert(M == 16 && N == 16 && K == 16 && std::is_same_v<T, hip_bfloat16>);
    static_assert(std::is_same_v<Layout, std::conditional_t<std::is_same_v<Use, matrix_a>, row_major, col_major>>);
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

template <typename Fragment>
__device__ __forceinline__ void load_matrix_sync(Fragment & tile, const hip_bfloat16 * data, unsigned stride) {
    __builtin_memcpy(&tile.values, __builtin_assume_aligned(data + threadIdx.x % 16 * stride, 16), sizeof(tile.values));
}

template <typename A, typename B>
__device__ __forceinline__ void mma_sync(Sums & result, const A & a, const B & b, const Sums & sums) {
    result.values = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(a.values, b.values, sums.values);
}

__device__ __forceinline__ void store_matrix_sync(float * data, const Sums & sums, unsigned stride, layout_t) {
    for (int r = 0; r < 8; ++r) {
        data[(2 * r + threadIdx.x % 32 / 16) * stride + threadIdx.x % 16] = sums.values[r];
    }
}

} // namespace rocwmma

#endif
#endif
