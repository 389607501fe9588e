// The one optimized copy of every EMULATOR_ROUTINE.
#define EMULATOR_DEFINES_ROUTINES
#include <patchforge/emulator/intrinsics.h>
