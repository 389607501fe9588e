// How the intrinsics stay fast in kernels that are compiled with sanitizers and without optimization.
#pragma once

// A thin wrapper. It leaves no frame, so a finding inside it is reported at the kernel's line.
#ifdef __clang__
#define EMULATOR_INLINE inline __attribute__((always_inline, nodebug))
#else
#define EMULATOR_INLINE inline __attribute__((always_inline, artificial))
#endif

// Arithmetic that touches no memory of a kernel's. A whole backend calls one optimized copy, from routines.cpp.
#if defined(EMULATOR_DEFINES_ROUTINES)
#define EMULATOR_ROUTINE __attribute__((visibility("hidden")))
#elif defined(EMULATOR_LINKED)
#define EMULATOR_ROUTINE extern inline __attribute__((gnu_inline, noinline, visibility("hidden")))
#else
#define EMULATOR_ROUTINE inline
#endif
