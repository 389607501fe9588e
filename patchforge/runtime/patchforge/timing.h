// What a harness's benchmark includes: random data, a timer, and the lines that patchforge reads.
#pragma once

#include "harness.h"

namespace harness {

__host__ __device__ inline uint32_t scrambled(size_t index) {
    uint32_t bits = uint32_t(index) * 0x9e3779b1u;
    bits = (bits ^ bits >> 15) * 0x85ebca6bu;
    return bits ^ bits >> 13;
}

// Random words, masked. Zeros would draw less power and run faster than real weights.
inline void fill(void * data, size_t bytes, uint32_t keep = ~0u, uint32_t set = 0);

struct Timing {
    std::vector<double> us;

    double median() const {
        std::vector<double> sorted = us;
        std::sort(sorted.begin(), sorted.end());
        return sorted[sorted.size() / 2];
    }
};

} // namespace harness

#if defined(__HIP__) || defined(__CUDACC__)
#include "gpu_stopwatch.h"
#else
#include "emulated_stopwatch.h"
#endif

namespace harness {

// `time(launch)` calls launch(stream, n) for n = 0, 1, ..., and `report` prints the result.
class Timer : public Stopwatch {
public:
    // `more` holds further JSON members, each after a comma.
    void report(const std::string & kernel, const std::string & shape, const Timing & timing, const std::string & more = "") const {
        std::string raw;
        for (const double us : timing.us) {
            raw += format(raw.empty() ? "%.3f" : ", %.3f", us);
        }
        printf("{\"kernel\": \"%s\", \"shape\": \"%s\", \"us\": %.3f, \"raw\": [%s], \"read_gb_per_s\": %.1f%s}\n",
            json_text(kernel).c_str(), json_text(shape).c_str(), timing.median(), raw.c_str(), read_gb_per_s(), more.c_str());
        fflush(stdout);
    }
};

// The command line is the arm, then any words of which a shape's name must hold one.
inline bool is_selected(const std::string & name, int argc, char ** argv) {
    return argc <= 2 || std::any_of(argv + 2, argv + argc, [&](const char * word) { return name.find(word) != std::string::npos; });
}

} // namespace harness
