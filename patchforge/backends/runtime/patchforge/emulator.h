// A harness's GPU: the emulator, whole in this one program.
#pragma once

#define EMULATOR_WAVE_SIZE WARP_SIZE

#include "emulator/scheduler.h"

// A harness may define one of the further names itself. It then gets none of them.
#ifdef EMULATOR_BASICS_ONLY
#include "emulator/basics.h"
#else
#include "emulator/intrinsics.h"
#endif

#define _Float16 __half

namespace emulator {

void fail(const char * cause) { harness::fail(cause); }
void lack(const char * feature) { harness::fail((std::string("the emulator lacks ") + feature).c_str()); }

} // namespace emulator

namespace harness {

using Stream = void *;

inline void * device_allocate(size_t bytes) { return memset(malloc(bytes ? bytes : 1), emulator::poison, bytes); }
inline void device_free(void * data) { free(data); }
inline void device_synchronize() {}

inline void device_copy(void * to, const void * from, size_t bytes) {
    if (bytes) {
        memcpy(to, from, bytes);
    }
}

} // namespace harness
