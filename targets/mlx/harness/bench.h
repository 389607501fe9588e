// Times an arm's dispatch on mxfp4 weights and bf16 activations.
{% include "@target/mlx/harness/works.h" %}

class Bench {
public:
    // Each launch takes other weights from a pool of `pool_bytes`, so that none finds them in a cache.
    Bench(int argc, char ** argv, size_t pool_bytes, size_t x_values, size_t out_values)
        : argc_(argc), argv_(argv), pool_bytes_(pool_bytes), codes_(pool_bytes), scales_(pool_bytes / 16), x_(x_values), out_(out_values) {
        machine.has_matrix_units = finds_matrix_units();
#ifdef __HIP__
        harness::require(hipDeviceGetAttribute(&machine.compute_units, hipDeviceAttributeMultiprocessorCount, 0));
#elif defined(__CUDACC__)
        harness::require(cudaDeviceGetAttribute(&machine.compute_units, cudaDevAttrMultiProcessorCount, 0));
#endif
        harness::fill(codes_.get(), pool_bytes);
        harness::fill(scales_.get(), pool_bytes / 16, 0x07070707, 0x78787878);
        harness::fill(x_.get(), x_values * 2, 0x80ff80ff, 0x3f003f00);
    }

    void time(const Work & work) {
        if (harness::is_selected(work.name() + " " + work.shape(), argc_, argv_)) {
            work.experts ? gathered(work) : dense(work);
        }
    }

private:
    void dense(const Work & work) {
        Call call;
        call.x_shape = {1, work.tokens, work.K}, call.w_shape = {work.N, work.K}, call.out_shape = {1, work.tokens, work.N};
        time(work, call, 1, 1);
    }

    // As mlx-lm calls it: from 64 pairs of a token and an expert on, they are sorted by expert.
    void gathered(const Work & work) {
        const int pairs = work.tokens * work.used, N = work.N, K = work.K;
        std::vector<uint32_t> chosen = work.routing(), inputs(pairs);
        std::iota(inputs.begin(), inputs.end(), 0);
        std::vector<uint32_t> sorted = chosen;
        std::sort(sorted.begin(), sorted.end());
        Call call;
        call.is_sorted = pairs >= 64, call.w_shape = {work.experts, N, K};
        const harness::Buffer<uint32_t> input_indices(inputs), expert_indices(call.is_sorted ? sorted : chosen);
        call.inputs = input_indices.get(), call.experts = expert_indices.get();
        const int outer = call.is_sorted ? pairs : work.tokens, inner = pairs / outer;
        call.x_shape = {outer, 1, 1, K}, call.out_shape = {outer, inner, 1, N}, call.input_strides = {1, 0}, call.expert_strides = {inner, 1};
        time(work, call, work.experts, std::unique(sorted.begin(), sorted.end()) - sorted.begin());
    }

    void time(const Work & work, Call call, size_t matrices, size_t matrices_read) {
        const size_t matrix_bytes = size_t(call.out_shape.back()) * call.x_shape.back() / 2, places = pool_bytes_ / matrix_bytes - matrices + 1;
        call.x = x_.get(), call.out = out_.get();
        const harness::Timing timing = timer_.time([&](harness::Stream stream, int launch) {
            const size_t offset = launch * matrices % places * matrix_bytes;
            call.codes = codes_.get() + offset, call.scales = scales_.get() + offset / 16;
            machine.stream = stream, machine.launches.clear();
            (std::string(argv_[1]) == "patched" ? patched::evaluate : baseline::evaluate)(call);
        });
        machine.temporaries.clear();
        if (machine.launches.empty() || machine.launches.find("another mode") != std::string::npos) {
            harness::fail(("no kernel for mxfp4 was timed: " + machine.launches).c_str());
        }
        timer_.report(work.name(), work.shape(), timing, harness::format(", \"bytes\": %zu", matrices_read * (matrix_bytes + matrix_bytes / 16)));
    }

    int argc_;
    char ** argv_;
    size_t pool_bytes_;
    harness::Timer timer_;
    harness::Buffer<uint8_t> codes_, scales_;
    harness::Buffer<hip_bfloat16> x_, out_;
};
