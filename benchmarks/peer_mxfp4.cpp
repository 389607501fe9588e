// Times llama.cpp's mxfp4 matrix-vector product on the shapes of `patchforge bench --kernel`, for peer.py.
//
//   c++ -O2 benchmarks/peer_mxfp4.cpp -I LLAMA/ggml/include -L BIN -lggml -lggml-base -Wl,-rpath,BIN -o peer
//
// BIN is a folder that `patchforge build` prints. A product includes ggml's quantization of the input.

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>
#include <vector>

static double microseconds_per_product(ggml_backend_t backend, int n, int k, int batch) {
    const size_t bytes = ggml_row_size(GGML_TYPE_MXFP4, k) * n;
    // Together far larger than any cache, so that no product finds its weights there.
    const int matrices = int((size_t(1) << 30) / bytes), products = std::max(matrices, 24);
    ggml_context * context = ggml_init({size_t(16) << 20, nullptr, true});
    ggml_cgraph * graph = ggml_new_graph(context);
    ggml_tensor * x = ggml_new_tensor_2d(context, GGML_TYPE_F32, k, batch);
    std::vector<ggml_tensor *> weights;
    for (int index = 0; index < products; ++index) {
        if (index < matrices) {
            weights.push_back(ggml_new_tensor_2d(context, GGML_TYPE_MXFP4, k, n));
        }
        ggml_build_forward_expand(graph, ggml_mul_mat(context, weights[index % matrices], x));
    }
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);

    std::minstd_rand random;
    std::vector<uint8_t> blocks(bytes);
    for (size_t index = 0; index < bytes; ++index) {
        blocks[index] = uint8_t(index % ggml_type_size(GGML_TYPE_MXFP4) == 0 ? 124 : random() >> 8);
    }
    for (ggml_tensor * matrix : weights) {
        ggml_backend_tensor_set(matrix, blocks.data(), 0, bytes);
    }
    std::vector<float> inputs(size_t(k) * batch);
    std::generate(inputs.begin(), inputs.end(), [&] { return float(random() % 2001) / 1000 - 1; });
    ggml_backend_tensor_set(x, inputs.data(), 0, ggml_nbytes(x));

    std::vector<double> times;
    for (int replay = 0; replay < 15; ++replay) {
        const auto start = std::chrono::steady_clock::now();
        ggml_backend_graph_compute(backend, graph);
        times.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
    }
    std::sort(times.begin(), times.end());
    ggml_backend_buffer_free(buffer);
    ggml_free(context);
    return times[times.size() / 2] / products;
}

int main() {
    ggml_backend_t backend = ggml_backend_init_best();
    if (ggml_backend_dev_type(ggml_backend_get_device(backend)) == GGML_BACKEND_DEVICE_TYPE_CPU) {
        fprintf(stderr, "ggml found no GPU\n");
        return 1;
    }
    const int shapes[][2] = {{4096, 2880}, {2880, 4096}, {4096, 4096}, {14336, 4096}, {4096, 14336}, {201088, 2880}};
    for (const int batch : {1, 8}) {
        for (const auto & [n, k] : shapes) {
            printf("{\"kernel\": \"%s\", \"shape\": \"%dx%d\", \"us\": %.3f, \"raw\": [], \"bytes\": %zu}\n",
                batch == 1 ? "shared" : "batched", n, k, microseconds_per_product(backend, n, k, batch),
                ggml_row_size(GGML_TYPE_MXFP4, k) * n);
        }
    }
    ggml_backend_free(backend);
}
