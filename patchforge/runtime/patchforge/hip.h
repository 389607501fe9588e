#pragma once

#include <hip/hip_runtime.h>

#include <hip/hip_bfloat16.h>
#include <hip/hip_fp16.h>

#ifdef PATCHFORGE_NO_DEVICE_LIBRARIES
#include "amdgcn.h"
#endif

#define GPU(name) hip##name
#include "gpu.h"
