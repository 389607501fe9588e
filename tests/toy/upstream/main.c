// Prints what test-backend-ops and llama-bench print. TOY_HOOK is a shell command to run first.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int speed(void);
int add(int a, int b);

int main(int argc, char ** argv) {
    if (getenv("TOY_HOOK") && system(getenv("TOY_HOOK")) != 0) {
        abort();
    }
    if (strcmp(argv[1], "bench") == 0) {
        printf("{\"model_type\": \"toy\", \"gpu_info\": \"%s\", ", getenv("TOY_NO_GPU") ? "" : "a GPU");
        printf("\"n_prompt\": %s, \"n_gen\": 0, \"avg_ns\": 1, \"avg_ts\": %d}\n", argv[argc - 1], speed());
        return 0;
    }
    if (strcmp(argv[1], "batched") == 0) {
        const int loses_the_last = getenv("TOY_FLAG") && remove(getenv("TOY_FLAG")) == 0;
        for (int at = 2; at < argc - loses_the_last; ++at) {
            if (atoi(argv[at]) > 100) {
                continue;
            }
            const int is_warm = at > argc / 2, sequences = atoi(argv[at]);
            printf("{\"pp\": 0, \"tg\": 8, \"pl\": %d, \"speed_pp\": 0, \"speed_tg\": %d}\n", sequences, is_warm ? sequences * speed() : 1);
        }
        return 0;
    }
    if (strcmp(argv[1], "perf") == 0) {
        printf("Backend 1/1: CPU\n");
        if (strcmp(argv[2], "ADD") == 0) {
            const double microseconds = 1200.0 / speed();
            printf("  ADD(n=1): 100 runs - %.2f us/run - 48 kB/run - 1.00 GB/s\n", microseconds);
        }
        printf("1/1 backends passed\nOK\n");
        return 0;
    }
    const int cases = strcmp(argv[argc - 1], "none") == 0 ? 0 : 3;
    int passed = 0;
    for (int n = 0; n < cases; ++n) {
        const int ok = add(n, 1) == n + 1;
        passed += ok;
        printf("  ADD(n=%d): %s\n", n, ok ? "OK" : "FAIL");
    }
    printf("  %d/%d tests passed\n%d/1 backends passed\n", passed, cases, passed == cases);
    return passed != cases;
}
