// Prints what test-backend-ops, llama-bench or llama-perplexity would.
#include <cstdio>
#include <cstdlib>
#include <cstring>

void ggml_backend_graph_compute_async(), ggml_backend_synchronize(), get_time_ns();
int set_up();
int add(int n);
int scale(int n);
float scale_on_gpu(int n);
extern "C" int prefill_speed(), decode_speed();

static int cases, passed;

#define report(operation, n, ok) if (is_wanted(operation, n, argc, argv)) tell(operation, n, (ggml_backend_graph_compute_async(), ok))
#define report_speed(prompt, generated, speed) tell_speed(prompt, generated, (get_time_ns(), speed))

static bool is_wanted(const char * operation, int n, int argc, char ** argv) {
    char name[99];
    snprintf(name, sizeof(name), "%s(n=%d)", operation, n);
    return !strchr(argv[argc - 1], '(') || strcmp(argv[argc - 1], name) == 0;
}

static void tell(const char * operation, int n, bool ok) {
    ggml_backend_synchronize();
    ++cases;
    passed += ok;
    printf("  %s(n=%d): %s\n", operation, n, ok ? "OK" : "FAIL");
}

static void tell_speed(int prompt, int generated, int speed) {
    ggml_backend_synchronize();
    get_time_ns();
    printf("{\"model_type\": \"toy\", \"gpu_info\": \"a GPU\", \"n_prompt\": %d, \"n_gen\": %d, ", prompt, generated);
    printf("\"avg_ns\": 1, \"avg_ts\": %d}\n", speed);
}

int main(int argc, char ** argv) {
    setvbuf(stdout, nullptr, _IOLBF, 0);
    set_up();
    if (strstr(argv[0], "perplexity")) {
        add(1);
#ifdef HAS_GPU
        scale_on_gpu(10);
#endif
        ggml_backend_synchronize();
        puts("Mean PPL(Q) : 9.0\nMean PPL(base) : 9.0\nMean KLD: 0.0\nSame top p: 100.0");
        return 0;
    }
    if (argc < 2 || strcmp(argv[1], "test") != 0) {
        report_speed(512, 0, prefill_speed());
        prefill_speed(); // As for a depth.
        report_speed(0, 128, decode_speed() + 0);
        return 0;
    }
    for (int n = 0; n < 3; ++n) {
        report("ADD", n, add(n) == n + 1 && !getenv("TOY_BREAK_ADD"));
    }
    for (int n = 0; n < 3; ++n) {
#ifdef HAS_GPU
        report(n < 2 ? "SCALE" : "WIDE_SCALE", n, scale_on_gpu(n) == n);
#else
        report("SCALE", n, scale(n) == n);
#endif
    }
    printf("  %d/%d tests passed\n%d/1 backends passed\n", passed, cases, passed == cases);
    return passed != cases;
}
