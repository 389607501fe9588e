// Prints what test-backend-ops and llama-bench print. The last argument of `bench` lists the batch sizes.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

double seconds_of_product(int m, int n);
bool product_is_right(int n);

// TABLED_NOISE names a file in which each run leaves a byte. Every third is ten times as fast.
static double noise() {
    FILE * runs = getenv("TABLED_NOISE") ? fopen(getenv("TABLED_NOISE"), "a") : nullptr;
    return runs && fputc('.', runs) && ftell(runs) % 3 == 0 ? 10 : 1;
}

int main(int argc, char ** argv) {
    if (strcmp(argv[1], "bench") == 0) {
        for (char * word = strtok(argv[argc - 1], ","); word; word = strtok(nullptr, ",")) {
            const int n = atoi(word);
            const double seconds = getenv("TABLED_FLAT") ? 1 : seconds_of_product(64, n) + seconds_of_product(512, n);
            printf("{\"gpu_info\": \"a GPU\", \"n_prompt\": %d, \"n_gen\": 0, \"avg_ns\": 1, \"avg_ts\": %f}\n", n, 1e3 * n / seconds * noise());
        }
        return 0;
    }
    printf("Backend 1/1: ROCm0\n");
    int passed = 0;
    for (int n : {1, 8, 16, 64}) {
        passed += product_is_right(n);
        printf("  PRODUCT(n=%d,): %s\n", n, product_is_right(n) ? "OK" : "FAIL");
    }
    printf("  %d/4 tests passed\n%d/1 backends passed\n", passed, passed == 4);
    return passed != 4;
}
