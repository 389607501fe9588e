// Times llama-bench's tests on one loaded model, with any of its calls handed to other libraries. It takes llama-bench's
// arguments, and prints the tests as a line of JSON. Then it answers each line of its input with one more:
//
//     TEST <tab> REPETITIONS <tab> CALL <tab> LIBRARY <tab> CALL <tab> LIBRARY ...
#include <cmath>
#include <iostream>

#include "router.h"

#define main unused_main
#include "tools/llama-bench/llama-bench.cpp"
#undef main

namespace {

// The first runs eagerly, and the second is captured as a graph.
constexpr int warm_ups = 2;

class Timer {
public:
    Timer(llama_model * model, std::vector<cmd_params_instance> tests) : tests(std::move(tests)), model(model) {}

    void answer(size_t number, int repetitions, std::map<std::string, std::string> routes) {
        const cmd_params_instance & test = tests.at(number);
        if (!expected.count(number)) {
            router::routes.clear();
            expected[number] = logits_of(test, start(test));
        }
        llama_context * context = start(test);
        router::routes = std::move(routes);
        router::costs.clear();
        const std::vector<float> logits = logits_of(test, context);
        const std::map<std::string, double> costs = router::costs;

        printf("{\"distance\": %g, \"costs\": {", distance(logits, expected[number]));
        for (const auto & [call, cost] : costs) {
            printf("%s\"%s\": %g", call == costs.begin()->first ? "" : ", ", call.c_str(), cost);
        }
        printf("}, \"seconds\": [");
        for (int repetition = 1 - warm_ups; repetition < repetitions; ++repetition) {
            const double seconds = run(test, context, tokens_of(test));
            if (repetition >= 0) {
                printf("%s%.9f", repetition ? ", " : "", seconds);
            }
        }
        puts("]}");
        fflush(stdout);
    }

private:
    static int tokens_of(const cmd_params_instance & test) { return std::max(test.n_prompt, 1); }

    // A batch of another size ends the use of the captured graph, which holds the kernels of the last routes.
    llama_context * start(const cmd_params_instance & test) {
        router::routes.clear();
        llama_context *& context = contexts[test.n_depth];
        if (!context) {
            llama_context_params parameters = test.to_llama_cparams();
            for (const cmd_params_instance & other : tests) {
                parameters.n_ctx = std::max<uint32_t>(parameters.n_ctx, test.n_depth + tokens_of(other) + 2);
            }
            context = llama_init_from_model(model, parameters);
            GGML_ASSERT(context && "the context does not fit");
            GGML_ASSERT(!test.n_depth || test_prompt(context, test.n_depth, test.n_batch, test.n_threads));
        }
        run(test, context, tokens_of(test) == 1 ? 2 : 1);
        return context;
    }

    // Each run gets the same tokens, and so the same experts.
    static double run(const cmd_params_instance & test, llama_context * context, int tokens) {
        if (!test.n_depth) {
            llama_memory_clear(llama_get_memory(context), false);
        } else {
            GGML_ASSERT(llama_memory_seq_rm(llama_get_memory(context), 0, test.n_depth, -1));
        }
        srand(1);
        router::tokens = std::min(tokens, test.n_ubatch);
        const uint64_t started = get_time_ns();
        GGML_ASSERT(test_prompt(context, tokens, test.n_batch, test.n_threads));
        return (get_time_ns() - started) * 1e-9;
    }

    std::vector<float> logits_of(const cmd_params_instance & test, llama_context * context) const {
        run(test, context, tokens_of(test));
        const float * logits = llama_get_logits_ith(context, -1);
        return {logits, logits + llama_vocab_n_tokens(llama_model_get_vocab(model))};
    }

    // The mean squared error, over the mean square.
    static double distance(const std::vector<float> & got, const std::vector<float> & wanted) {
        double error = 0, size = 0;
        for (size_t at = 0; at < got.size(); ++at) {
            if (std::isfinite(wanted[at])) {
                error += (got[at] - wanted[at]) * (got[at] - wanted[at]);
                size += wanted[at] * wanted[at];
            }
        }
        return std::isfinite(error / size) ? error / size : 1e9;
    }

    const std::vector<cmd_params_instance> tests;
    llama_model * model;
    // By depth, and by test.
    std::map<int, llama_context *> contexts;
    std::map<size_t, std::vector<float>> expected;
};

} // namespace

int main(int argc, char ** argv) {
    ggml_backend_load_all();
    std::vector<cmd_params_instance> tests = get_cmd_params_instances(parse_cmd_params(argc, argv));
    GGML_ASSERT(!tests.empty() && "the arguments leave no test");
    llama_log_set([](ggml_log_level level, const char * text, void *) { fputs(level == GGML_LOG_LEVEL_ERROR ? text : "", stderr); }, nullptr);
    llama_backend_init();
    llama_model * model = llama_model_load_from_file(tests[0].model.c_str(), tests[0].to_llama_mparams());
    GGML_ASSERT(model && "the model does not load");
    // A recurrent state cannot be wound back to a depth.
    if (llama_model_is_recurrent(model) || llama_model_is_hybrid(model)) {
        tests.erase(std::remove_if(tests.begin(), tests.end(), [](const auto & test) { return test.n_depth > 0; }), tests.end());
        GGML_ASSERT(!tests.empty() && "a recurrent model is tuned at a depth of 0 only");
    }
    Timer timer(model, tests);
    for (const cmd_params_instance & test : tests) {
        printf("%s{\"prompt\": %d, \"generated\": %d, \"depth\": %d}", &test == &tests[0] ? "[" : ", ", test.n_prompt, test.n_gen, test.n_depth);
    }
    puts("]");
    fflush(stdout);
    for (std::string line; std::getline(std::cin, line); ) {
        const std::vector<std::string> fields = string_split<std::string>(line, '\t');
        std::map<std::string, std::string> routes;
        for (size_t at = 2; at + 1 < fields.size(); at += 2) {
            routes[fields[at]] = fields[at + 1];
        }
        timer.answer(std::stoul(fields.at(0)), std::stoi(fields.at(1)), std::move(routes));
    }
    _Exit(0);
}
