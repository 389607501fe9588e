// Matrix products and triangular solves. Matrices are stored by columns.
#pragma once

#include <hip/hip_runtime.h>

enum hipblasStatus_t {
    HIPBLAS_STATUS_SUCCESS,
    HIPBLAS_STATUS_NOT_INITIALIZED,
    HIPBLAS_STATUS_ALLOC_FAILED,
    HIPBLAS_STATUS_INVALID_VALUE,
    HIPBLAS_STATUS_MAPPING_ERROR,
    HIPBLAS_STATUS_EXECUTION_FAILED,
    HIPBLAS_STATUS_INTERNAL_ERROR,
    HIPBLAS_STATUS_NOT_SUPPORTED,
    HIPBLAS_STATUS_ARCH_MISMATCH,
};

enum hipblasOperation_t { HIPBLAS_OP_N = 111, HIPBLAS_OP_T, HIPBLAS_OP_C };
enum hipblasFillMode_t { HIPBLAS_FILL_MODE_UPPER = 121, HIPBLAS_FILL_MODE_LOWER };
enum hipblasDiagType_t { HIPBLAS_DIAG_NON_UNIT = 131, HIPBLAS_DIAG_UNIT };
enum hipblasSideMode_t { HIPBLAS_SIDE_LEFT = 141, HIPBLAS_SIDE_RIGHT };
enum hipblasGemmAlgo_t { HIPBLAS_GEMM_DEFAULT = 160 };
enum hipblasComputeType_t { HIPBLAS_COMPUTE_16F = 0, HIPBLAS_COMPUTE_32F = 2, HIPBLAS_COMPUTE_32F_FAST_16F = 4 };

constexpr hipDataType HIPBLAS_R_16F = HIP_R_16F, HIPBLAS_R_16B = HIP_R_16BF, HIPBLAS_R_32F = HIP_R_32F;

using hipblasHandle_t = void *;
using hipblasStride = int64_t;

hipblasStatus_t hipblasCreate(hipblasHandle_t * handle);
hipblasStatus_t hipblasDestroy(hipblasHandle_t handle);

inline hipblasStatus_t hipblasSetStream(hipblasHandle_t, hipStream_t) { return HIPBLAS_STATUS_SUCCESS; }
inline hipblasStatus_t hipblasSetWorkspace(hipblasHandle_t, void *, size_t) { return HIPBLAS_STATUS_SUCCESS; }

hipblasStatus_t hipblasGemmEx(
    hipblasHandle_t handle, hipblasOperation_t a_operation, hipblasOperation_t b_operation, int m, int n, int k, const void * alpha,
    const void * a, hipDataType a_type, int lda, const void * b, hipDataType b_type, int ldb, const void * beta,
    void * c, hipDataType c_type, int ldc, hipblasComputeType_t compute, hipblasGemmAlgo_t algorithm);

hipblasStatus_t hipblasGemmBatchedEx(
    hipblasHandle_t handle, hipblasOperation_t a_operation, hipblasOperation_t b_operation, int m, int n, int k, const void * alpha,
    const void * const * a, hipDataType a_type, int lda, const void * const * b, hipDataType b_type, int ldb, const void * beta,
    void * const * c, hipDataType c_type, int ldc, int count, hipblasComputeType_t compute, hipblasGemmAlgo_t algorithm);

hipblasStatus_t hipblasGemmStridedBatchedEx(
    hipblasHandle_t handle, hipblasOperation_t a_operation, hipblasOperation_t b_operation, int m, int n, int k, const void * alpha,
    const void * a, hipDataType a_type, int lda, hipblasStride a_stride,
    const void * b, hipDataType b_type, int ldb, hipblasStride b_stride, const void * beta,
    void * c, hipDataType c_type, int ldc, hipblasStride c_stride, int count, hipblasComputeType_t compute, hipblasGemmAlgo_t algorithm);

hipblasStatus_t hipblasStrsmBatched(
    hipblasHandle_t handle, hipblasSideMode_t side, hipblasFillMode_t fill, hipblasOperation_t operation, hipblasDiagType_t diagonal,
    int m, int n, const float * alpha, const float * const * a, int lda, float * const * b, int ldb, int count);

inline hipblasStatus_t hipblasSgemm(
        hipblasHandle_t handle, hipblasOperation_t a_operation, hipblasOperation_t b_operation, int m, int n, int k, const float * alpha,
        const float * a, int lda, const float * b, int ldb, const float * beta, float * c, int ldc) {
    return hipblasGemmEx(
        handle, a_operation, b_operation, m, n, k, alpha, a, HIP_R_32F, lda, b, HIP_R_32F, ldb, beta, c, HIP_R_32F, ldc,
        HIPBLAS_COMPUTE_32F, HIPBLAS_GEMM_DEFAULT);
}

inline hipblasStatus_t hipblasSgemmBatched(
        hipblasHandle_t handle, hipblasOperation_t a_operation, hipblasOperation_t b_operation, int m, int n, int k, const float * alpha,
        const float * const * a, int lda, const float * const * b, int ldb, const float * beta, float * const * c, int ldc, int count) {
    return hipblasGemmBatchedEx(
        handle, a_operation, b_operation, m, n, k, alpha, (const void * const *) a, HIP_R_32F, lda, (const void * const *) b, HIP_R_32F, ldb,
        beta, (void * const *) c, HIP_R_32F, ldc, count, HIPBLAS_COMPUTE_32F, HIPBLAS_GEMM_DEFAULT);
}

inline hipblasStatus_t hipblasSgemmStridedBatched(
        hipblasHandle_t handle, hipblasOperation_t a_operation, hipblasOperation_t b_operation, int m, int n, int k, const float * alpha,
        const float * a, int lda, hipblasStride a_stride, const float * b, int ldb, hipblasStride b_stride, const float * beta,
        float * c, int ldc, hipblasStride c_stride, int count) {
    return hipblasGemmStridedBatchedEx(
        handle, a_operation, b_operation, m, n, k, alpha, a, HIP_R_32F, lda, a_stride, b, HIP_R_32F, ldb, b_stride, beta,
        c, HIP_R_32F, ldc, c_stride, count, HIPBLAS_COMPUTE_32F, HIPBLAS_GEMM_DEFAULT);
}
