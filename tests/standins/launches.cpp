// Launches each kernel in each mode, and names that on stderr first.
#include "mlx/backend/rocm/quantized/qmm.hip"

int main() {
  using namespace mlx::core;
  const char* modes[] = {"affine", "mxfp4", "mxfp8"};
  const char* variants[] = {"shared", "batched", "noshared", "plain"};
  Encoder enc;
  for (int mode = 0; mode < 3; ++mode) {
    for (int variant = 0; variant < 4; ++variant) {
      fprintf(stderr, "%s %s\n", modes[mode], variants[variant]);
      QuantizedMatmul{QuantizationMode(mode), Variant(variant)}.eval_gpu(enc, Dtype::bfloat16);
    }
  }
}
