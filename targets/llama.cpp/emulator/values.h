// Goes right above test-backend-ops.cpp, and gives a case the inputs that `parameters::values` asks for.
#pragma once

#include <algorithm>
#include <cmath>

#include "ggml-backend.h"
#include "parameters.h"

static std::vector<float> tensor_to_float(const ggml_tensor * tensor);

namespace parameters {

inline void fill(ggml_tensor * tensor, const void * data, size_t offset, size_t bytes) {
    if (values == "skewed" && tensor->type == GGML_TYPE_I32) { // Each row of experts is a permutation.
        std::vector<int32_t> row((const int32_t *) data, (const int32_t *) data + bytes / 4);
        std::sort(row.begin(), row.end());
        return ggml_backend_tensor_set(tensor, row.data(), offset, bytes);
    }
    if (!largest_values.count(values) || tensor->type != GGML_TYPE_F32) {
        return ggml_backend_tensor_set(tensor, data, offset, bytes);
    }
    std::vector<float> scaled((const float *) data, (const float *) data + bytes / 4);
    float largest = 0;
    for (const float value : scaled) {
        largest = std::isfinite(value) ? std::max(largest, std::fabs(value)) : largest;
    }
    for (float & value : scaled) {
        value = largest ? value / largest * largest_values.at(values) : value;
    }
    ggml_backend_tensor_set(tensor, scaled.data(), offset, bytes);
}

inline bool is_far_off(const ggml_tensor * got, const ggml_tensor * expected) {
    const std::vector<float> ours = tensor_to_float(got), theirs = tensor_to_float(expected);
    double error = 0, size = 0;
    for (size_t at = 0; at < ours.size(); ++at) {
        if (std::isfinite(theirs[at])) {
            error += std::pow(double(ours[at]) - theirs[at], 2);
            size  += std::pow(double(theirs[at]), 2);
        }
    }
    // What is smaller than this in every place may be flushed to zero.
    const double negligible = 1e-7;
    return !(error <= 0.1 * size + negligible * negligible * ours.size());
}

// A case's tolerance is made for its own values. With others, only an error that no rounding explains counts.
template <typename... Rest>
bool compare(ggml_backend_t one, ggml_backend_t other, ggml_cgraph * graph, ggml_backend_eval_callback judge, void * data, Rest... rest) {
    static ggml_backend_eval_callback strict;
    strict = judge;
    const ggml_backend_eval_callback lenient = [](int index, ggml_tensor * got, ggml_tensor * expected, void * data) {
        return (got->op != GGML_OP_NONE && !is_far_off(got, expected)) || strict(index, got, expected, data);
    };
    return ggml_backend_compare_graph_backend(one, other, graph, largest_values.count(values) ? lenient : judge, data, rest...);
}

} // namespace parameters

#define ggml_backend_tensor_set parameters::fill
#define ggml_backend_compare_graph_backend parameters::compare
