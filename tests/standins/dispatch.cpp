// Prints the scale sizes that the dispatch picks: affine f32 and bf16, then mxfp4 f32 and bf16.
#include "mlx/backend/rocm/quantized/qmm.hip"

int main() {
  using namespace mlx::core;
  Encoder enc;
  for (auto mode : {QuantizationMode::Affine, QuantizationMode::Mxfp4}) {
    for (auto dtype : {Dtype::float32, Dtype::bfloat16}) {
      QuantizedMatmul{mode}.eval_gpu(enc, dtype);
    }
  }
}
