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

// From shared memory only. nvcuda's own function takes any address, and so reads 4 bytes at a time where rocWMMA reads 16.
#define LOAD_MATRIX(Use, Layout, instruction) \
    __device__ __forceinline__ void load_matrix_sync(fragment<Use, 16, 16, 16, hip_bfloat16, Layout> & tile, const hip_bfloat16 * data, unsigned stride) { \
        uint32_t * parts = reinterpret_cast<uint32_t *>(tile.x); \
        asm volatile(instruction ".m16n16k16.shared.bf16 { %0, %1, %2, %3 }, [%4], %5;" \
            : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3]) : "r"(uint32_t(__cvta_generic_to_shared(data))), "r"(stride) : "memory"); \
    }
LOAD_MATRIX(matrix_a, row_major, "wmma.load.a.sync.aligned.row")
LOAD_MATRIX(matrix_b, col_major, "wmma.load.b.sync.aligned.col")
#undef LOAD_MATRIX

} // namespace rocwmma

#else

// Before ROCm 7.0, rocWMMA refuses gfx1151. Some packages of it lack the folder `internal`.
#if defined(__HIP__) && __has_include(<rocwmma/internal/config.hpp>) && HIP_VERSION_MAJOR >= 7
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

{% include "@target/mlx/rocwmma_stand_in.h" %}

#endif
#endif
