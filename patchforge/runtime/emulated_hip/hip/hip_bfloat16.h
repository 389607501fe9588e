// The runtime header has these types already.
#pragma once

#include "hip_runtime.h"
