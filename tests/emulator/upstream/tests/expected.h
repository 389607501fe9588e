#include <numeric>

#include "gpu/api.h"

struct Test { const char * name; Operation operation; int n; };

constexpr Test tests[] = {
    {"SCALE", OP_SCALE, 64}, {"SCALE", OP_SCALE, 100}, {"SCALE", OP_SCALE, 5000},
    {"REVERSE", OP_REVERSE, 32}, {"REVERSE", OP_REVERSE, 128},
    {"SUM", OP_SUM, 32},
    {"SHIFT", OP_SHIFT, 32}, {"SHIFT", OP_SHIFT, 64},
};

inline int expected(const Test & test, const int * x, int i) {
    switch (test.operation) {
        case OP_SCALE: return 2 * x[i];
        case OP_REVERSE: return x[test.n - 1 - i];
        case OP_SUM: return std::accumulate(x, x + test.n, 0);
        case OP_SHIFT: return i + 1 < test.n ? x[i + 1] : 0;
    }
}
