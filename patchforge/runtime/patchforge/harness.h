// What a patch's harness includes: one spelling of the GPU runtime for the emulator, HIP and CUDA,
// device buffers, and the lines that patchforge reads.
#pragma once

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <string>
#include <type_traits>
#include <vector>

namespace harness {

[[noreturn]] inline void fail(const char * cause) {
    fprintf(stderr, "harness: %s\n", cause);
    exit(3);
}

} // namespace harness

#if defined(__HIP__)
#include "hip.h"
#elif defined(__CUDACC__)
#include "cuda.h"
#else
#include "emulator.h"
#endif

namespace harness {

inline std::string format(const char * pattern, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(text, sizeof(text), pattern, arguments);
    va_end(arguments);
    return text;
}

// For the inside of a JSON string.
inline std::string json_text(const std::string & text) {
    std::string result;
    for (const unsigned char letter : text) {
        result += letter < ' ' || letter == '"' || letter == '\\' ? format("\\u%04x", letter) : std::string(1, letter);
    }
    return result;
}

// Seeded, and the same with every standard library.
struct Random {
    uint64_t state;

    uint32_t next() {
        state = state * 6364136223846793005ull + 1442695040888963407ull;
        return uint32_t(state >> 32);
    }

    uint32_t below(uint32_t limit) { return uint32_t(uint64_t(next()) * limit >> 32); }
    float between_minus_one_and_one() { return next() * (2.0f / 4294967296.0f) - 1.0f; }
};

// Exactly as large as asked for, so that the sanitizer sees any access past either end.
template <typename T>
class Buffer {
public:
    explicit Buffer(size_t count) : count_(count), data_(static_cast<T *>(device_allocate(count * sizeof(T)))) {}

    explicit Buffer(const std::vector<T> & values) : Buffer(values.size()) {
        device_copy(data_, values.data(), count_ * sizeof(T));
    }

    Buffer(const Buffer &) = delete;
    ~Buffer() { device_free(data_); }

    T * get() const { return data_; }

    std::vector<T> read() const { return read(count_); }

    std::vector<T> read(size_t count) const {
        std::vector<T> values(count);
        device_synchronize();
        device_copy(values.data(), data_, count * sizeof(T));
        return values;
    }

private:
    size_t count_;
    T * data_;
};

// A case is announced before it runs, so that a crash is blamed on the right one.
class Cases {
public:
    explicit Cases(bool stop_at_failure) : stop_at_failure_(stop_at_failure) {}

    void start(const std::string & name) {
#ifdef EMULATOR_WATCHED
        emulator::watch::case_starts();
#endif
        name_ = json_text(name);
        printf("{\"starting\": \"%s\"}\n", name_.c_str());
        fflush(stdout);
    }

    void finish(bool passed, const std::string & detail) {
        printf("{\"case\": \"%s\", \"passed\": %s, \"detail\": \"%s\"}\n", name_.c_str(), passed ? "true" : "false", json_text(detail).c_str());
        fflush(stdout);
        if (!passed && stop_at_failure_) {
            exit(0);
        }
    }

private:
    bool stop_at_failure_;
    std::string name_;
};

} // namespace harness
