// The few BLAS names that ggml's common.cuh mentions. MMQ calls none of them.
#pragma once

typedef struct Blas * hipblasHandle_t;
enum hipblasStatus_t {
    HIPBLAS_STATUS_SUCCESS, HIPBLAS_STATUS_NOT_INITIALIZED, HIPBLAS_STATUS_ALLOC_FAILED, HIPBLAS_STATUS_INVALID_VALUE,
    HIPBLAS_STATUS_ARCH_MISMATCH, HIPBLAS_STATUS_MAPPING_ERROR, HIPBLAS_STATUS_EXECUTION_FAILED,
    HIPBLAS_STATUS_INTERNAL_ERROR, HIPBLAS_STATUS_NOT_SUPPORTED,
};
template <typename... Any> hipblasStatus_t hipblasCreate(Any...);
template <typename... Any> hipblasStatus_t hipblasSetStream(Any...);
template <typename... Any> hipblasStatus_t hipblasSetWorkspace(Any...);
