// A harness's GPU: the emulator. With Clang its runtime is linked, and watches for races. Else it is all in this file.
#pragma once

#define EMULATOR_WAVE_SIZE WARP_SIZE

#ifdef EMULATOR_WATCHED
#include "emulator/watch.h"
#else
#include "emulator/scheduler.h"
#endif

// A harness may define one of the further names itself. It then gets none of them.
#ifdef EMULATOR_BASICS_ONLY
#include "emulator/basics.h"
#else
#include "emulator/intrinsics.h"
#endif

#define _Float16 __half

namespace emulator {

#ifdef EMULATOR_WATCHED

static const bool is_watching = [] {
    const char * const lockstep = getenv("PATCHFORGE_EMULATOR_LOCKSTEP");
    watch::start<wave_size>({true, lockstep && *lockstep, false});
    return true;
}();

#else

void fail(const char * cause) { harness::fail(cause); }
void lack(const char * feature) { harness::fail((std::string("the emulator lacks ") + feature).c_str()); }

#endif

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
