// Times llama.cpp's mxfp4 products, or cuBLAS in bf16, on the shapes of `bench --kernel` and with its timer, for peer.py.
//
//   nvcc -O2 -std=c++17 -arch=native benchmarks/peer_mxfp4.cu -I patchforge/runtime -I LLAMA/ggml/include
//       -I LLAMA/ggml/src -L BIN -lggml-cuda -lggml-base -lcublas -Xlinker -rpath=BIN -o peer
//
// BIN is a folder that `patchforge build` prints. llama.cpp's product includes its quantization of the input.

#include <ggml-alloc.h>
#include <ggml-backend-impl.h>
#include <ggml-cuda/common.cuh>

#include "../targets/mlx/harness/works.h"

// Far larger than any cache, so that no product finds its weights there.
constexpr size_t pool_bytes = size_t(1) << 30;

// Random codes, under scales near 1.
static __global__ void fill_blocks(uint8_t * blocks, size_t bytes) {
    if (const size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x; index < bytes) {
        blocks[index] = uint8_t(index % sizeof(block_mxfp4) == 0 ? 124 : harness::scrambled(index));
    }
}

static harness::Timing time_llama_cpp(harness::Timer & timer, const Work & work) {
    ggml_backend_t backend = ggml_backend_cuda_init(0);
    ggml_context * context = ggml_init({size_t(16) << 20, nullptr, true});
    const int matrices = std::max(work.experts, 1);
    ggml_tensor * x = work.experts ? ggml_new_tensor_3d(context, GGML_TYPE_F32, work.K, 1, work.tokens)
                                   : ggml_new_tensor_2d(context, GGML_TYPE_F32, work.K, work.tokens);
    ggml_tensor * ids = ggml_new_tensor_2d(context, GGML_TYPE_I32, std::max(work.used, 1), work.tokens);
    const size_t bytes = ggml_row_size(GGML_TYPE_MXFP4, work.K) * work.N * matrices;
    std::vector<ggml_tensor *> weights(std::min<size_t>(pool_bytes / bytes, 200)), products;
    std::vector<ggml_cgraph *> graphs;
    for (ggml_tensor * & w : weights) {
        w = ggml_new_tensor_3d(context, GGML_TYPE_MXFP4, work.K, work.N, matrices);
        products.push_back(work.experts ? ggml_mul_mat_id(context, w, x, ids) : ggml_mul_mat(context, w, x));
        graphs.push_back(ggml_new_graph_custom(context, 8, false));
        ggml_build_forward_expand(graphs.back(), products.back());
    }
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);

    for (size_t index = 0; index < weights.size(); ++index) {
        fill_blocks<<<(bytes + 255) / 256, 256>>>(static_cast<uint8_t *>(weights[index]->data), bytes);
        products[index]->data = products[0]->data; // One output, as in our benchmark.
    }
    harness::fill(x->data, ggml_nbytes(x), 0x80ffffff, 0x3f000000);
    const std::vector<uint32_t> routing = work.routing();
    ggml_backend_tensor_set(ids, routing.data(), 0, routing.size() * sizeof(int32_t));

    cudaStream_t & own_stream = static_cast<ggml_backend_cuda_context *>(backend->context)->streams[0][0];
    const harness::Timing timing = timer.time([&](harness::Stream stream, int launch) {
        const cudaStream_t before = std::exchange(own_stream, stream);
        ggml_backend_graph_compute_async(backend, graphs[launch % graphs.size()]);
        own_stream = before;
    });
    ggml_backend_buffer_free(buffer);
    ggml_free(context);
    ggml_backend_free(backend);
    return timing;
}

static harness::Timing time_cublas(harness::Timer & timer, const Work & work) {
    const size_t values = size_t(work.N) * work.K, matrices = std::max<size_t>(pool_bytes / 2 / values, 1);
    const harness::Buffer<hip_bfloat16> w(matrices * values), x(size_t(work.tokens) * work.K), out(size_t(work.tokens) * work.N);
    harness::fill(w.get(), 2 * matrices * values, 0x81c081c0, 0x3c003c00);
    harness::fill(x.get(), size_t(2) * work.tokens * work.K, 0x80ff80ff, 0x3f003f00);
    cublasHandle_t handle;
    CUBLAS_CHECK(cublasCreate(&handle));
    const float one = 1, zero = 0;
    const harness::Timing timing = timer.time([&](harness::Stream stream, int launch) {
        CUBLAS_CHECK(cublasSetStream(handle, stream));
        CUBLAS_CHECK(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, work.N, work.tokens, work.K, &one, w.get() + launch % matrices * values,
            CUDA_R_16BF, work.K, x.get(), CUDA_R_16BF, work.K, &zero, out.get(), CUDA_R_16BF, work.N, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    });
    CUBLAS_CHECK(cublasDestroy(handle));
    return timing;
}

// The arguments are `llama.cpp` or `cuBLAS`, then any words of which a shape's name must hold one.
int main(int argc, char ** argv) {
    setenv("GGML_CUDA_DISABLE_GRAPHS", "1", 1); // The timer makes the graph.
    const bool is_cublas = std::string(argv[1]) == "cuBLAS";
    harness::Timer timer;
    for (const Work & work : row_works()) {
        if (harness::is_selected(work.name() + " " + work.shape(), argc, argv)) {
            timer.report(work.name(), work.shape(), is_cublas ? time_cublas(timer, work) : time_llama_cpp(timer, work));
        }
    }
}
