#include <dlfcn.h>

#include <cstdio>

#include <emulated_suite/suite.h>

#include "tests/expected.h"

using namespace emulator::suite;

std::vector<Case> emulator::suite::list() {
    std::vector<Case> listed;
    for (const Test & test : tests) {
        listed.push_back({test.name, "n=" + std::to_string(test.n), {test.name}, double(test.n)});
    }
    return listed;
}

bool emulator::suite::is_supported(size_t number) {
    return reinterpret_cast<decltype(&supports)>(dlsym(RTLD_DEFAULT, "supports"))(tests[number].operation, tests[number].n);
}

Outcome emulator::suite::run(size_t number) {
    const Test & test = tests[number];
    std::vector<int> x(test.n), y(test.n);
    for (int i = 0; i < test.n; ++i) {
        x[i] = 3 * i + 1;
    }
    reinterpret_cast<decltype(&compute)>(dlsym(RTLD_DEFAULT, "compute"))(test.operation, x.data(), y.data(), test.n);
    for (int i = 0; i < test.n; ++i) {
        if (y[i] != expected(test, x.data(), i)) {
            printf("element %d is wrong\n", i);
            return Outcome::failed;
        }
    }
    return Outcome::passed;
}
