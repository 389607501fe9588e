// Just enough of cuBLASLt for ggml's common header to compile.
#pragma once

#include "cublas_v2.h"

typedef struct BlasLt * cublasLtHandle_t;
template <typename... Any> cublasStatus_t cublasLtCreate(Any...);
