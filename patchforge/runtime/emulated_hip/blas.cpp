// Sums are always kept as floats, so a product in half precision comes out more exact than a GPU's may.
#include <hipblas/hipblas.h>

#include <vector>

namespace {

struct Handle {};

size_t bytes_of(hipDataType type) { return type == HIP_R_32F ? 4 : 2; }

// This file has no sanitizer, so it reaches the caller's memory only through emulator::copy, which checks.
template <typename T>
T fetched(const T * place) {
    T value;
    emulator::copy(&value, place, sizeof(T));
    return value;
}

struct Matrix {
    const void * data;
    hipDataType type;
    int rows, columns, leading;

    bool is_valid() const { return rows >= 0 && columns >= 0 && leading >= rows; }
    char * column(int index) const { return (char *) data + size_t(index) * leading * bytes_of(type); }

    // As floats with no gaps, by columns or by rows.
    std::vector<float> read(bool by_rows = false) const {
        std::vector<float> values(size_t(rows) * columns), floats(rows);
        std::vector<uint16_t> shorts(rows);
        for (size_t j = 0; j < size_t(columns) && rows; ++j) {
            emulator::copy(type == HIP_R_32F ? (void *) floats.data() : shorts.data(), column(j), rows * bytes_of(type));
            for (size_t i = 0; i < size_t(rows); ++i) {
                values[by_rows ? i * columns + j : j * rows + i] =
                    type == HIP_R_32F ? floats[i] : type == HIP_R_16F ? emulator::float_from_half(shorts[i]) : emulator::float_from_bfloat(shorts[i]);
            }
        }
        return values;
    }

    void write(const std::vector<float> & values) const {
        std::vector<uint16_t> shorts(rows);
        for (size_t j = 0; j < size_t(columns) && rows; ++j) {
            const float * floats = &values[j * rows];
            for (int i = 0; i < rows && type != HIP_R_32F; ++i) {
                shorts[i] = type == HIP_R_16F ? emulator::half_from_float(floats[i]) : emulator::bfloat_from_float(floats[i]);
            }
            emulator::copy(column(j), type == HIP_R_32F ? (const void *) floats : shorts.data(), rows * bytes_of(type));
        }
    }
};

// Separate sums let the compiler use vectors.
float dot(const float * a, const float * b, int length) {
    constexpr int width = 16;
    float sums[width] = {}, total = 0;
    int at = 0;
    for (; at + width <= length; at += width) {
        for (int i = 0; i < width; ++i) {
            sums[i] += a[at + i] * b[at + i];
        }
    }
    for (; at < length; ++at) {
        total += a[at] * b[at];
    }
    for (const float sum : sums) {
        total += sum;
    }
    return total;
}

bool is_supported(hipDataType a, hipDataType b, hipDataType c, hipblasComputeType_t compute) {
    return a == b && (compute == HIPBLAS_COMPUTE_16F ? a == HIP_R_16F && c == a : c == a || c == HIP_R_32F);
}

float scalar(const void * value, hipblasComputeType_t compute) {
    return compute == HIPBLAS_COMPUTE_16F ? float(*static_cast<const __half *>(value)) : *static_cast<const float *>(value);
}

template <typename Step>
hipblasStatus_t for_each_in_batch(int count, Step step) {
    hipblasStatus_t status = count < 0 ? HIPBLAS_STATUS_INVALID_VALUE : HIPBLAS_STATUS_SUCCESS;
    for (int index = 0; index < count && !status; ++index) {
        status = step(index);
    }
    return status;
}

} // namespace

hipblasStatus_t hipblasCreate(hipblasHandle_t * handle) {
    *handle = new Handle;
    return HIPBLAS_STATUS_SUCCESS;
}

hipblasStatus_t hipblasDestroy(hipblasHandle_t handle) {
    delete static_cast<Handle *>(handle);
    return HIPBLAS_STATUS_SUCCESS;
}

hipblasStatus_t hipblasGemmEx(
        hipblasHandle_t handle, hipblasOperation_t a_operation, hipblasOperation_t b_operation, int m, int n, int k, const void * alpha,
        const void * a, hipDataType a_type, int lda, const void * b, hipDataType b_type, int ldb, const void * beta,
        void * c, hipDataType c_type, int ldc, hipblasComputeType_t compute, hipblasGemmAlgo_t) {
    const bool a_is_plain = a_operation == HIPBLAS_OP_N, b_is_plain = b_operation == HIPBLAS_OP_N;
    const Matrix left = {a, a_type, a_is_plain ? m : k, a_is_plain ? k : m, lda};
    const Matrix right = {b, b_type, b_is_plain ? k : n, b_is_plain ? n : k, ldb};
    const Matrix result = {c, c_type, m, n, ldc};
    if (!handle) {
        return HIPBLAS_STATUS_NOT_INITIALIZED;
    }
    if (!left.is_valid() || !right.is_valid() || !result.is_valid()) {
        return HIPBLAS_STATUS_INVALID_VALUE;
    }
    if (!is_supported(a_type, b_type, c_type, compute)) {
        return HIPBLAS_STATUS_NOT_SUPPORTED;
    }
    if (emulator::is_dry) {
        return HIPBLAS_STATUS_SUCCESS;
    }
    // An operand whose factor is 0 is not read, so it may hold NaN.
    const float product_factor = scalar(alpha, compute), old_factor = scalar(beta, compute);
    std::vector<float> sums = old_factor ? result.read() : std::vector<float>(size_t(m) * n);
    for (float & sum : sums) {
        sum *= old_factor;
    }
    if (product_factor && !sums.empty()) {
        const std::vector<float> rows = left.read(a_is_plain), columns = right.read(!b_is_plain);
        // A band of rows stays in the cache while the columns go by.
        constexpr size_t band = 16;
        for (size_t first = 0; first < size_t(m); first += band) {
            for (size_t j = 0; j < size_t(n); ++j) {
                for (size_t i = first; i < min(first + band, size_t(m)); ++i) {
                    sums[j * m + i] += product_factor * dot(rows.data() + i * k, columns.data() + j * k, k);
                }
            }
        }
    }
    result.write(sums);
    return HIPBLAS_STATUS_SUCCESS;
}

hipblasStatus_t hipblasGemmBatchedEx(
        hipblasHandle_t handle, hipblasOperation_t a_operation, hipblasOperation_t b_operation, int m, int n, int k, const void * alpha,
        const void * const * a, hipDataType a_type, int lda, const void * const * b, hipDataType b_type, int ldb, const void * beta,
        void * const * c, hipDataType c_type, int ldc, int count, hipblasComputeType_t compute, hipblasGemmAlgo_t algorithm) {
    return for_each_in_batch(count, [&](int index) {
        return hipblasGemmEx(
            handle, a_operation, b_operation, m, n, k, alpha, fetched(a + index), a_type, lda, fetched(b + index), b_type, ldb, beta,
            fetched(c + index), c_type, ldc, compute, algorithm);
    });
}

hipblasStatus_t hipblasGemmStridedBatchedEx(
        hipblasHandle_t handle, hipblasOperation_t a_operation, hipblasOperation_t b_operation, int m, int n, int k, const void * alpha,
        const void * a, hipDataType a_type, int lda, hipblasStride a_stride,
        const void * b, hipDataType b_type, int ldb, hipblasStride b_stride, const void * beta,
        void * c, hipDataType c_type, int ldc, hipblasStride c_stride, int count, hipblasComputeType_t compute, hipblasGemmAlgo_t algorithm) {
    return for_each_in_batch(count, [&](int index) {
        const auto at = [&](const void * data, hipDataType type, hipblasStride stride) { return (char *) data + index * stride * int(bytes_of(type)); };
        return hipblasGemmEx(
            handle, a_operation, b_operation, m, n, k, alpha, at(a, a_type, a_stride), a_type, lda, at(b, b_type, b_stride), b_type, ldb, beta,
            at(c, c_type, c_stride), c_type, ldc, compute, algorithm);
    });
}

hipblasStatus_t hipblasStrsmBatched(
        hipblasHandle_t handle, hipblasSideMode_t side, hipblasFillMode_t fill, hipblasOperation_t operation, hipblasDiagType_t diagonal,
        int m, int n, const float * alpha, const float * const * a, int lda, float * const * b, int ldb, int count) {
    if (!handle) {
        return HIPBLAS_STATUS_NOT_INITIALIZED;
    }
    // X A = B is solved as A' X' = B', so every case is T x = b for each column, or each row, of B.
    const bool on_left = side == HIPBLAS_SIDE_LEFT, is_transposed = (operation != HIPBLAS_OP_N) == on_left;
    const bool is_lower = (fill == HIPBLAS_FILL_MODE_LOWER) != is_transposed;
    const int order = on_left ? m : n, systems = on_left ? n : m;
    return for_each_in_batch(count, [&](int index) {
        const Matrix triangle = {fetched(a + index), HIP_R_32F, order, order, lda}, result = {fetched(b + index), HIP_R_32F, m, n, ldb};
        if (!triangle.is_valid() || !result.is_valid()) {
            return HIPBLAS_STATUS_INVALID_VALUE;
        }
        const std::vector<float> rows = triangle.read(!is_transposed);
        std::vector<float> values = result.read(), x(order);
        for (size_t system = 0; system < size_t(systems); ++system) {
            for (int step = 0; step < order; ++step) {
                const size_t i = is_lower ? step : order - 1 - step, first_known = is_lower ? 0 : i + 1;
                const float * row = &rows[i * order];
                float & value = values[on_left ? system * m + i : i * m + system];
                value = *alpha * value - dot(row + first_known, x.data() + first_known, step);
                x[i] = value /= diagonal == HIPBLAS_DIAG_UNIT ? 1 : row[i];
            }
        }
        result.write(values);
        return HIPBLAS_STATUS_SUCCESS;
    });
}
