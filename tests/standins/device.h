// Lets a stand-in qmm.hip compile whole, with a launch that prints the size of its scale type.
#pragma once

#define WARP_SIZE 32
#include <patchforge/harness.h>

// The dispatch is compiled as it stands, and no kernel runs.
#undef __launch_bounds__
#define __launch_bounds__(...)

#undef hipLaunchKernelGGL
#define hipLaunchKernelGGL(kernel, enc) enc.add_kernel_node(kernel)

namespace mlx::core {

enum class QuantizationMode { Affine, Mxfp4, Mxfp8 };
enum class Variant { shared, batched, noshared, plain };
enum class Dtype { float32, bfloat16 };

struct Encoder {
  void note(const char*, ...) {}

  template <typename T, typename ScaleT, typename... Rest>
  void add_kernel_node(void (*)(const T*, const uint8_t*, const ScaleT*, Rest...)) {
    printf("%zu ", sizeof(ScaleT));
  }
};

struct QuantizedMatmul {
  QuantizationMode mode_;
  Variant variant = Variant::shared;
  void eval_gpu(Encoder& enc, Dtype dtype);
};

namespace rocm {
struct Unknown {
  std::string name() const;
};
} // namespace rocm

} // namespace mlx::core
