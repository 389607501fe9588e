// Offers the cases of test-backend-ops one at a time. Their graphs, reference and tolerances are the checkout's own.
#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <random>
#include <thread>
#include <utility>

#include <emulated_suite/suite.h>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "parameters.h"

namespace {

enum class Purpose { describing, asking, running };

Purpose purpose;
emulator::suite::Case described;
uint64_t random_state;

ggml_backend_t reference() {
    static const ggml_backend_t backend = [] {
        const ggml_backend_t cpu = ggml_backend_cpu_init();
        ggml_backend_cpu_set_n_threads(cpu, 1);
        if (void * set = ggml_backend_reg_get_proc_address(ggml_backend_cpu_reg(), "ggml_backend_cpu_set_use_ref")) {
            reinterpret_cast<void (*)(ggml_backend_t, bool)>(set)(cpu, true);
        }
        return cpu;
    }();
    return backend;
}

ggml_backend_t device() {
    static const ggml_backend_t backend = [] {
        const auto registry = reinterpret_cast<ggml_backend_reg_t (*)()>(dlsym(RTLD_DEFAULT, "ggml_backend_cuda_reg"));
        GGML_ASSERT(registry);
        return ggml_backend_dev_init(ggml_backend_reg_dev_get(registry(), 0), nullptr);
    }();
    return backend;
}

void describe(const ggml_tensor * tensor) {
    const ggml_op op = tensor->op;
    described.size += ggml_nelements(tensor);
    if (op == GGML_OP_MUL_MAT || op == GGML_OP_MUL_MAT_ID) {
        described.size += ggml_nelements(tensor) / 16.0 * tensor->src[0]->ne[0];
    } else if (op == GGML_OP_FLASH_ATTN_EXT) {
        described.size += ggml_nelements(tensor) / 4.0 * tensor->src[1]->ne[1];
    }
    if (op != GGML_OP_NONE && op != GGML_OP_VIEW && op != GGML_OP_RESHAPE && op != GGML_OP_PERMUTE && op != GGML_OP_TRANSPOSE) {
        described.steps.push_back(ggml_op_desc(tensor));
    }
}

// A case asks this of each tensor, for the device and then for the reference. To describe one, there is no device, and
// the reference refuses.
bool supports(ggml_backend_t backend, const ggml_tensor * tensor) {
    if (!backend) {
        describe(tensor);
        return true;
    }
    return purpose != Purpose::describing && ggml_backend_supports_op(backend, tensor);
}

struct Asked {};

// All of a case's tensors share one buffer, in which an overrun would only reach a neighbour.
ggml_backend_buffer_t allocate_apart(ggml_context * context, ggml_backend_t backend) {
    if (purpose == Purpose::asking) {
        throw Asked{};
    }
    const ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);
    if (buffer) {
        emulator::suite::close_off(ggml_backend_buffer_get_base(buffer), ggml_backend_buffer_get_size(buffer));
    }
    for (ggml_tensor * tensor = ggml_get_first_tensor(context); tensor; tensor = ggml_get_next_tensor(context, tensor)) {
        if (tensor->buffer && !tensor->view_src && std::string(tensor->name).rfind("sent_", 0) != 0) {
            emulator::suite::open_up(tensor->data, ggml_backend_buffer_get_alloc_size(tensor->buffer, tensor));
        }
    }
    return buffer;
}

// How a variant's inputs are filled. Activations of real models reach both sizes.
std::string values;
const std::map<std::string, float> largest_values = {{"large", 400}, {"small", 0.001f}};

void fill(ggml_tensor * tensor, const void * data, size_t offset, size_t bytes) {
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

bool is_far_off(const ggml_tensor * got, const ggml_tensor * expected);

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

} // namespace

// Both arms and both thread orders must get the same inputs, or a case near its tolerance would blame the patch.
namespace std {
struct seeded_device {
    using result_type = unsigned;
    static constexpr unsigned min() { return 0; }
    static constexpr unsigned max() { return ~0u; }
    unsigned operator()() { return (random_state = random_state * 6364136223846793005ull + 1) >> 32; }
};

// Such engines outlive a case, so they draw from the one state too.
struct seeded_engine : seeded_device {
    explicit seeded_engine(unsigned = 0) {}
    void seed(unsigned) {}
};

template <>
inline float generate_canonical<float, 24, seeded_engine>(seeded_engine & engine) { return (engine() >> 8) * 0x1p-24f; }
} // namespace std

unsigned std::thread::hardware_concurrency() noexcept { return 1; }

// The optimizer would take a minute over this list.
struct test_case;
__attribute__((optnone)) static std::vector<std::unique_ptr<test_case>> make_test_cases_eval();

#define random_device seeded_device
#define default_random_engine seeded_engine
#define ggml_backend_name(backend) ((backend) ? ggml_backend_name(backend) : "")
#define ggml_backend_supports_op supports
#define ggml_backend_alloc_ctx_tensors allocate_apart
#define ggml_backend_tensor_set fill
#define ggml_backend_compare_graph_backend compare
#define main static inline unused_main
#include "tests/test-backend-ops.cpp"
#undef main

namespace {

bool is_far_off(const ggml_tensor * got, const ggml_tensor * expected) {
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

} // namespace

static test_case & numbered(size_t number) {
    static const auto cases = make_test_cases_eval();
    test_case & found = *cases.at(number);
    found.sentinels.clear();
    return found;
}

bool emulator::suite::vary(size_t number, const std::map<std::string, std::string> & changes) {
    parameters::restore();
    parameters::wanted = changes;
    values = parameters::wanted["values"];
    parameters::wanted.erase("values");
    numbered(number).vars();
    if (!values.empty() && values != "skewed" && !largest_values.count(values)) {
        parameters::wanted["values"] = values;
    }
    for (const auto & [name, value] : parameters::wanted) {
        printf("%s cannot be %s, so\n", name.c_str(), value.c_str());
    }
    return std::exchange(parameters::wanted, {}).empty();
}

std::vector<emulator::suite::Case> emulator::suite::list() {
    std::vector<Case> cases;
    purpose = Purpose::describing;
    for (const auto & test : make_test_cases_eval()) {
        described = {};
        test->eval(nullptr, reference(), nullptr, nullptr);
        // A class's mangled name starts with its length.
        const std::string type = typeid(*test).name();
        cases.push_back({test->current_op_name, test->vars(), described.steps, described.size, type.substr(type.find_first_not_of("0123456789"))});
    }
    return cases;
}

bool emulator::suite::is_supported(size_t number) {
    purpose = Purpose::asking;
    try {
        numbered(number).eval(device(), reference(), nullptr, nullptr);
    } catch (Asked) {
        return true;
    }
    return false;
}

emulator::suite::Outcome emulator::suite::run(size_t number) {
    purpose = Purpose::running;
    test_case & test = numbered(number);
    srand(random_state = std::hash<std::string>{}(test.vars()));
    const test_status_t status = test.eval(device(), reference(), nullptr, nullptr);
    return status == test_status_t::OK ? Outcome::passed : status == test_status_t::FAIL ? Outcome::failed : Outcome::unsupported;
}
