// Part of timing.h: each launch runs once. The time is the emulator's own, and patchforge drops it.
#pragma once

#include <chrono>

namespace harness {

inline void fill(void * data, size_t bytes, uint32_t keep, uint32_t set) {
    for (size_t index = 0; index < bytes / 4; ++index) {
        static_cast<uint32_t *>(data)[index] = (scrambled(index) & keep) | set;
    }
}

class Stopwatch {
public:
    template <typename Launch>
    Timing time(const Launch & launch) {
        const auto start = std::chrono::steady_clock::now();
        launch(Stream{}, 0);
        return {{std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count()}};
    }

    double read_gb_per_s() const { return 0; }
};

} // namespace harness
