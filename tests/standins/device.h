// Lets a stand-in qmm.hip compile whole, with a launch that prints the size of its scale type.
#pragma once

#define WARP_SIZE 32
#include <patchforge/harness.h>

namespace mlx::core {

enum class QuantizationMode { Affine, Mxfp4 };
enum class Dtype { float32, bfloat16 };

struct Encoder {
  void note(const char*, ...) {}

  template <typename T, typename ScaleT, typename... Rest>
  void add(void (*)(const T*, const uint8_t*, const ScaleT*, Rest...)) {
    printf("%zu ", sizeof(ScaleT));
  }
};

struct QuantizedMatmul {
  QuantizationMode mode_;
  void eval_gpu(Encoder& enc, Dtype dtype);
};

namespace rocm {
struct Unknown {
  std::string name() const;
};
} // namespace rocm

} // namespace mlx::core
