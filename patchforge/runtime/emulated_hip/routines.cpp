// Linked into each unit's libraries: the one optimized copy of every EMULATOR_ROUTINE.
#define EMULATOR_DEFINES_ROUTINES
#include <patchforge/emulator/intrinsics.h>

#include <cstdlib>

// A function that both sides have would share its counters, so the kernels' go into files of their own.
extern "C" __attribute__((weak)) char * __real_getenv(const char * name);
extern "C" __attribute__((visibility("hidden"))) char * __wrap_getenv(const char * name) {
    return __real_getenv(strcmp(name, "LLVM_PROFILE_FILE") ? name : "EMULATOR_DEVICE_PROFILE_FILE");
}
