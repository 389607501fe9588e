// Goes right above test-backend-ops.cpp, and gives a case the inputs that `parameters::values` asks for.
#pragma once

#include <algorithm>
#include <cmath>

#include "ggml-backend.h"
#include "parameters.h"

static std::vector<float> tensor_to_float(const ggml_tensor * tensor);

namespace parameters {

// The first float input that has several rows gets gaps, as a view into a larger tensor has. Each is a row long, and
// follows a matrix or, if there is only one, a row.
inline ggml_tensor * with_any_gaps(ggml_context * context, ggml_tensor * tensor) {
    bool wants_gaps = values == "gaps" && tensor->ne[1] * tensor->ne[2] > 1 && (tensor->type == GGML_TYPE_F32 || tensor->type == GGML_TYPE_F16);
    for (ggml_tensor * other = ggml_get_first_tensor(context); wants_gaps && other; other = ggml_get_next_tensor(context, other)) {
        wants_gaps = other->view_src || ggml_is_contiguous(other);
    }
    if (wants_gaps) {
        const size_t row = tensor->nb[1];
        tensor->nb[1] += tensor->ne[2] > 1 ? 0 : row;
        tensor->nb[2] = tensor->nb[1] * tensor->ne[1] + (tensor->ne[2] > 1 ? row : 0);
        tensor->nb[3] = tensor->nb[2] * tensor->ne[2];
    }
    return tensor;
}

inline void fill_between_gaps(ggml_tensor * tensor, const char * data, size_t bytes) {
    const size_t length = tensor->nb[0] * tensor->ne[0];
    for (size_t row = 0; row < bytes / length; ++row) {
        ggml_backend_tensor_set(tensor, data + row * length, row / tensor->ne[1] * tensor->nb[2] + row % tensor->ne[1] * tensor->nb[1], length);
    }
}

inline thread_local bool has_other_sizes;
inline thread_local double excused_error;

inline void fill_with_one_sign(ggml_tensor * tensor, float largest) {
    std::vector<float> numbers(ggml_nelements(tensor));
    for (size_t at = 0; at < numbers.size(); ++at) {
        numbers[at] = largest * (1 - at * 7919 % 1024 / 4096.0f);
    }
    std::vector<char> encoded(ggml_nbytes(tensor));
    ggml_quantize_chunk(tensor->type, numbers.data(), encoded.data(), 0, ggml_nrows(tensor), tensor->ne[0], nullptr);
    ggml_backend_tensor_set(tensor, encoded.data(), 0, encoded.size());
}

inline void fill(ggml_tensor * tensor, const void * data, size_t offset, size_t bytes) {
    if (named_size() > 0 && values.rfind(tensor->name + std::string(":"), 0) == 0) {
        has_other_sizes = true;
        return fill_with_one_sign(tensor->view_src ? tensor->view_src : tensor, named_size());
    }
    if (values == "gaps" && !tensor->view_src && !ggml_is_contiguous(tensor) && bytes == ggml_nelements(tensor) * tensor->nb[0]) {
        return fill_between_gaps(tensor, static_cast<const char *>(data), bytes);
    }
    if (values == "skewed" && tensor->type == GGML_TYPE_I32) { // Each row of experts is a permutation.
        std::vector<int32_t> row((const int32_t *) data, (const int32_t *) data + bytes / 4);
        std::sort(row.begin(), row.end());
        return ggml_backend_tensor_set(tensor, row.data(), offset, bytes);
    }
    if (!largest_values.count(values) || tensor->type != GGML_TYPE_F32) {
        return ggml_backend_tensor_set(tensor, data, offset, bytes);
    }
    has_other_sizes = true;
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
    if (error <= negligible * negligible * ours.size()) {
        return false;
    }
    const bool is_excused = error <= 0.1 * size;
    excused_error = std::max(excused_error, is_excused ? error / size : 0);
    return !is_excused;
}

inline void say_that_no_input_has_the_name(ggml_cgraph * graph) {
    printf("no input is named as in values=%s. The inputs are:", values.c_str());
    for (int at = 0; at < ggml_graph_n_nodes(graph); ++at) {
        for (const ggml_tensor * source : ggml_graph_node(graph, at)->src) {
            if (source && source->op == GGML_OP_NONE) {
                printf(" %s", source->name);
            }
        }
    }
    puts("");
}

// A case's tolerance is made for its own values. With others, only an error that no rounding explains counts.
template <typename... Rest>
bool compare(ggml_backend_t one, ggml_backend_t other, ggml_cgraph * graph, ggml_backend_eval_callback judge, void * data, Rest... rest) {
    if (named_size() > 0 && !has_other_sizes) {
        say_that_no_input_has_the_name(graph);
        return false;
    }
    static ggml_backend_eval_callback strict;
    strict = judge;
    const ggml_backend_eval_callback lenient = [](int index, ggml_tensor * got, ggml_tensor * expected, void * data) {
        return (got->op != GGML_OP_NONE && !is_far_off(got, expected)) || strict(index, got, expected, data);
    };
    return ggml_backend_compare_graph_backend(one, other, graph, std::exchange(has_other_sizes, false) ? lenient : judge, data, rest...);
}

} // namespace parameters

// The tests have member functions of these names, which call the global ones.
inline ggml_tensor * own_tensor(ggml_context * context, ggml_type type, int dimensions, const int64_t * ne) {
    return parameters::with_any_gaps(context, ggml_new_tensor(context, type, dimensions, ne));
}

inline ggml_tensor * own_tensor_4d(ggml_context * context, ggml_type type, int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3) {
    return parameters::with_any_gaps(context, ggml_new_tensor_4d(context, type, ne0, ne1, ne2, ne3));
}

inline ggml_tensor * own_tensor_3d(ggml_context * context, ggml_type type, int64_t ne0, int64_t ne1, int64_t ne2) {
    return own_tensor_4d(context, type, ne0, ne1, ne2, 1);
}

inline ggml_tensor * own_tensor_2d(ggml_context * context, ggml_type type, int64_t ne0, int64_t ne1) {
    return own_tensor_4d(context, type, ne0, ne1, 1, 1);
}

#define ggml_new_tensor own_tensor
#define ggml_new_tensor_2d own_tensor_2d
#define ggml_new_tensor_3d own_tensor_3d
#define ggml_new_tensor_4d own_tensor_4d
#define ggml_backend_tensor_set parameters::fill
#define ggml_backend_compare_graph_backend parameters::compare
