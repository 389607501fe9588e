// Newer trees have CMake write this file.
#pragma once

#define GGML_VERSION_MAJOR 1
#define GGML_VERSION_MINOR 0
#define GGML_VERSION_PATCH 0
