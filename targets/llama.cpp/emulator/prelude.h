// Comes before each file of ggml's HIP backend.
#pragma once

#include <patchforge/emulator/device.h>

#include "cmake_definitions.h"

// ggml's own pool rounds sizes up and reuses memory, which hides overruns and reads of what was never written.
template <typename Pool>
struct exact_pool : Pool {
    template <typename... Ignored>
    explicit exact_pool(Ignored &&...) {}

    void * alloc(size_t bytes, size_t * actual_bytes) override { return emulator::allocate(*actual_bytes = bytes); }
    void free(void * data, size_t) override { emulator::release(data); }
};
