// HIP's device types and functions. What HIP lacks is left out, so that it fails to compile here too.
#pragma once

#include "basics.h"

#include "amdgcn.h"
#include "atomics.h"
#include "bfloats.h"
#include "bits.h"
#include "halves.h"
#include "lane_moves.h"
#include "lanes.h"
#include "maths.h"
#include "small_floats.h"
#include "vectors.h"
#include "wmma.h"

#define __constant__
#define __managed__
// Empty, because the standard library writes __attribute__((__noinline__)).
#define __noinline__

template <typename T>
EMULATOR_INLINE T __ldg(const T * place) { return *place; }

// HIP's compiler is always Clang.
#ifndef __clang__
#define __builtin_assume(condition) ((void) 0)
#define __builtin_nontemporal_load(place) (*(place))
#define __builtin_nontemporal_store(value, place) ((void) (*(place) = (value)))
#endif
