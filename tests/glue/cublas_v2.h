// The few BLAS names that ggml's common.cuh mentions. MMQ calls none of them.
#pragma once

typedef struct Blas * cublasHandle_t;
enum cublasStatus_t { CUBLAS_STATUS_SUCCESS };
enum cublasMath_t { CUBLAS_TF32_TENSOR_OP_MATH };
const char * cublasGetStatusString(cublasStatus_t);
template <typename... Any> cublasStatus_t cublasCreate(Any...);
template <typename... Any> cublasStatus_t cublasSetMathMode(Any...);
template <typename... Any> cublasStatus_t cublasSetStream(Any...);
template <typename... Any> cublasStatus_t cublasSetWorkspace(Any...);
