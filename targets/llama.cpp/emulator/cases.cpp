// Offers the cases of test-backend-ops one at a time. Their graphs, reference and tolerances are the checkout's own.
#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <random>
#include <thread>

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

bool is_allocated, is_one_graph;

// All of a case's tensors share one buffer, in which an overrun would only reach a neighbour.
ggml_backend_buffer_t allocate_apart(ggml_context * context, ggml_backend_t backend) {
    if (purpose == Purpose::asking) {
        throw Asked{};
    }
    is_allocated = true;
    const ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);
    if (buffer) {
        emulator::suite::close_off(ggml_backend_buffer_get_base(buffer), ggml_backend_buffer_get_size(buffer));
    }
    for (ggml_tensor * tensor = ggml_get_first_tensor(context); tensor; tensor = ggml_get_next_tensor(context, tensor)) {
        if (tensor->buffer && std::string(tensor->name).rfind("sent_", 0) == 0) {
            // Some cases do not fill their sentinels, and count on fresh memory not being NaN.
            ggml_backend_tensor_memset(tensor, 0, 0, ggml_nbytes(tensor));
        } else if (tensor->buffer && !tensor->view_src) {
            emulator::suite::open_up(tensor->data, ggml_backend_buffer_get_alloc_size(tensor->buffer, tensor));
        }
    }
    return buffer;
}

// Once its tensors are allocated, a case builds its graph and then spends most of its time on the inputs.
void build_or_launch(ggml_cgraph * graph, ggml_tensor * output) {
    ggml_build_forward_expand(graph, output);
    if (!emulator::is_dry || !is_allocated) {
        return;
    }
    const std::vector<ggml_tensor *> nodes(ggml_graph_nodes(graph), ggml_graph_nodes(graph) + ggml_graph_n_nodes(graph));
    for (size_t at = 0; at < (is_one_graph ? 1 : nodes.size()); ++at) {
        if (!is_one_graph) {
            ggml_graph_clear(graph);
            ggml_graph_add_node(graph, nodes[at]);
        }
        ggml_backend_graph_compute(device(), graph);
    }
    throw Asked{};
}

// To quantize to these types, each process would first search their grids for seconds. But any bytes are a block of
// theirs, so one of a usual size is drawn.
size_t quantize(ggml_type type, const float * values, void * out, int64_t start, int64_t rows, int64_t width, const float * weights) {
    const std::string name = ggml_type_name(type);
    if (name.rfind("iq1", 0) != 0 && name.rfind("iq2", 0) != 0) {
        return ggml_quantize_chunk(type, values, out, start, rows, width, weights);
    }
    const size_t bytes = ggml_type_size(type);
    std::vector<float> decoded(ggml_blck_size(type));
    for (size_t at = start / decoded.size(); at < (start + rows * width) / decoded.size(); ++at) {
        unsigned char * const block = static_cast<unsigned char *>(out) + at * bytes;
        std::minstd_rand random(std::hash<float>{}(values[at * decoded.size()]) + at);
        do {
            std::generate_n(block, bytes, [&] { return random() >> 12; });
            ggml_get_type_traits(type)->to_float(block, decoded.data(), decoded.size());
        } while (!std::all_of(decoded.begin(), decoded.end(), [](float value) { return std::fabs(value) < 2; }) ||
                 *std::max_element(decoded.begin(), decoded.end()) < 0.25f);
    }
    return rows * ggml_row_size(type, width);
}

} // namespace

// Both arms and both thread orders must get the same inputs, or a case near its tolerance would blame the patch.
namespace std {
// Some engines outlive a case, so all draw from the one state.
struct seeded_engine {
    using result_type = unsigned;
    explicit seeded_engine(unsigned = 0) {}
    void seed(unsigned) {}
    static constexpr unsigned min() { return 0; }
    static constexpr unsigned max() { return ~0u; }
    unsigned operator()() { return (random_state = random_state * 6364136223846793005ull + 1) >> 32; }
};

// Only a process's first case seeds those, so a seed must not move the state on.
struct seeded_device {
    unsigned operator()() { return random_state >> 32; }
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
#define ggml_build_forward_expand build_or_launch
#define ggml_quantize_chunk quantize
#include "values.h"
#define main static inline unused_main
#include "tests/test-backend-ops.cpp"
#undef main

static test_case & numbered(size_t number) {
    static const auto cases = make_test_cases_eval();
    test_case & found = *cases.at(number);
    found.sentinels.clear();
    return found;
}

bool emulator::suite::vary(size_t number, const std::map<std::string, std::string> & changes) {
    parameters::restore();
    return parameters::set(numbered(number), changes);
}

double emulator::suite::excused_error() { return std::exchange(parameters::excused_error, 0); }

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
    is_allocated = false;
    is_one_graph = test.run_whole_graph();
    try {
        const test_status_t status = test.eval(device(), reference(), nullptr, nullptr);
        return status == test_status_t::OK ? Outcome::passed : status == test_status_t::FAIL ? Outcome::failed : Outcome::unsupported;
    } catch (Asked) {
        return Outcome::passed;
    }
}
