// Products through each arm's dispatch, and their comparison with the reference.

enum class Routing {
    none,       // quantized_matmul
    decode,     // Each token goes to `used` experts, in any order, so x is broadcast.
    shuffled,   // Explicit indices into x, and every other element of an array of experts.
    sorted,     // A matrix of x for each index, as mlx-lm passes a prefill.
    skewed,     // Sorted, with most rows on one expert, and some experts idle.
    repeated,   // Sorted, with all rows on one expert.
    one_input,  // Sorted, with one matrix of x for all.
    in_pairs,   // Sorted, with one matrix of x for each two indices.
    one_expert_for_two, // Sorted, with a matrix of x for each index, and the experts broadcast to two.
    spaced,     // Sorted, and every other element of an array of experts.
    stray,      // Sorted, and the last experts do not exist. Their rows are zero.
    negative,   // The same, sorted as signed numbers, so that some of those come first.
    stray_decode,
};

struct Product {
    Routing routing;
    int matrices, M, N, K; // Of the output: `matrices` of M x N.
    int experts = 1;
    Format format = Format::mxfp4;
    int scale_byte = -1; // Every scale, or -1 for scales that vary around 1.
    // The dispatch lets contiguous views through, which may start at any element of their buffer.
    int x_offset = 0, word_offset = 0;
    int scale_bytes = 1; // So many from `scale_byte` up are mixed.
    int only_word = -1;  // All the other words of each row of weights are zero.
    int code_mask = 0xff;

    Product in(Format other) const { return with(&Product::format, other); }
    Product scaled_by(int byte, int count = 1) const { return with(&Product::scale_byte, byte).with(&Product::scale_bytes, count); }
    Product with_only_word(int word) const { return with(&Product::only_word, word); }
    // Up to 1.5, which a float holds under every finite scale.
    Product with_small_codes() const { return with(&Product::code_mask, 0xbb); }
    Product with_view_of_x() const { return with(&Product::x_offset, 1); }
    Product with_view_of_w() const { return with(&Product::word_offset, 1); }

    std::string name() const {
        const char * const formats[] = {"mxfp4", "mxfp8", "nvfp4", "affine"};
        const char * const routings[] = {"dense", "decode", "shuffled", "sorted", "skewed", "repeated", "one input", "in pairs", "one expert for two", "spaced", "stray", "negative", "stray decode"};
        return harness::format("%s, wave%d, %s, %d x M=%d N=%d K=%d", formats[int(format)], WARP_SIZE, routings[int(routing)], matrices, M, N, K) +
            (experts > 1 ? harness::format(", %d experts", experts) : "") + (scale_byte >= 0 ? harness::format(", scale byte %d", scale_byte) : "") +
            (scale_bytes > 1 ? harness::format(" to %d", scale_byte + scale_bytes - 1) : "") + (x_offset ? ", a view of x" : "") + (word_offset ? ", a view of w" : "") +
            (only_word >= 0 ? harness::format(", only word %d", only_word) : "");
    }

private:
    template <typename Value>
    Product with(Value Product::* member, Value value) const {
        Product changed = *this;
        changed.*member = value;
        return changed;
    }
};

template <typename T>
constexpr Activation activation_of = std::is_same_v<T, float> ? Activation::f32 : std::is_same_v<T, __half> ? Activation::f16 : Activation::bf16;

// A product's data on the host, and what it should give.
template <typename T>
class Problem {
public:
    explicit Problem(const Product & product) : product_(product), random_{uint64_t(product.N) * 65537 + product.K} {
        route();
        fill();
    }

    // The output, with the launches in `machine`.
    std::vector<T> solved_by(void (*evaluate)(const Call &)) const {
        const Product & p = product_;
        const harness::Buffer<T> x(after_padding(p.x_offset, x_));
        const harness::Buffer<uint8_t> codes(after_padding(4 * p.word_offset, codes_)), scales(after_padding(p.word_offset, scales_));
        const harness::Buffer<uint32_t> inputs(stored_inputs_), experts(stored_experts_);
        // A finite mark, since an infinite scale rightly gives NaN.
        const harness::Buffer<T> out(std::vector<T>(size_t(p.matrices) * p.M * p.N, T(-60000.0f)));
        Call call = call_;
        call.x = x.get() + p.x_offset, call.codes = codes.get() + 4 * p.word_offset, call.scales = scales.get() + p.word_offset, call.out = out.get();
        if (p.routing != Routing::none) {
            call.inputs = inputs.get(), call.experts = experts.get();
        }
        machine.launches.clear();
        evaluate(call);
        const std::vector<T> got = out.read();
        machine.temporaries.clear();
        return got;
    }

    // The largest of any element, in units of what rounding to T and sums in f32 may cost. Over 1 is wrong.
    double error_of(const std::vector<T> & got) const {
        const Product & p = product_;
        const double rounding = std::is_same_v<T, float> ? 0x1p-24 : std::is_same_v<T, __half> ? 0x1p-11 : 0x1p-8;
        std::vector<double> weights(size_t(p.experts) * p.N * p.K), x(x_.begin(), x_.end());
        for (size_t index = 0; index < weights.size(); ++index) {
            weights[index] = dequantized(codes_.data(), scales_.data(), index, p.format);
        }
        double worst = 0;
        for (size_t out = 0; out < got.size(); ++out) {
            const size_t row = out / p.N, input = inputs_[row / p.M], expert = experts_[row / p.M];
            double want = 0, size = 0;
            for (int k = 0; expert < size_t(p.experts) && k < p.K; ++k) {
                const double term = x[(input * p.M + row % p.M) * p.K + k] * weights[(expert * p.N + out % p.N) * p.K + k];
                want += term, size += std::abs(term);
            }
            const double value = static_cast<float>(got[out]), allowed = rounding * (std::abs(want) + 0x1p-14 * (size > 0 && std::is_same_v<T, __half>)) + 0x1p-19 * size;
            const bool is_settled = !std::isfinite(want) || !std::isfinite(value) || value == want;
            worst = std::max(worst, !is_settled ? std::abs(value - want) / allowed : std::isfinite(want) == std::isfinite(value) ? 0 : INFINITY);
        }
        return worst;
    }

private:
    template <typename Value>
    static std::vector<Value> after_padding(size_t count, std::vector<Value> values) {
        values.insert(values.begin(), count, Value{});
        return values;
    }

    void route() {
        const Product & p = product_;
        const bool is_decode = p.routing == Routing::decode || p.routing == Routing::stray_decode;
        const bool has_strays = p.routing >= Routing::stray;
        const int used = p.routing == Routing::one_input ? p.matrices : is_decode || p.routing == Routing::in_pairs ? 2 : 1, tokens = p.matrices / used;
        call_.format = p.format, call_.type = activation_of<T>, call_.is_sorted = !is_decode && p.routing >= Routing::sorted;
        for (int index = 0; index < p.matrices; ++index) {
            const bool is_crowded = p.routing == Routing::repeated || (p.routing == Routing::skewed && random_.below(4));
            const uint32_t strays[] = {uint32_t(p.experts), ~0u, 1u << 31};
            experts_.push_back(has_strays && index % 4 == 1 ? strays[index / 4 % 3] : is_crowded ? p.experts / 2 : random_.below(p.experts));
            experts_.back() &= p.routing == Routing::skewed && !is_crowded ? ~1u : ~0u;
            experts_.back() = p.routing == Routing::none ? index % p.experts : experts_.back();
            inputs_.push_back(p.routing == Routing::shuffled ? random_.below(tokens) : index / used);
        }
        if (call_.is_sorted) {
            std::sort(experts_.begin(), experts_.end(), [&](uint32_t a, uint32_t b) { return p.routing == Routing::negative ? int32_t(a) < int32_t(b) : a < b; });
        }
        const int gap = p.routing == Routing::shuffled || p.routing == Routing::spaced ? 2 : 1;
        stored_experts_.assign(gap * p.matrices, ~0u);
        for (int index = 0; index < p.matrices; ++index) {
            stored_experts_[gap * index] = experts_[index];
            if (index % used == 0) {
                stored_inputs_.push_back(inputs_[index]);
            }
        }
        call_.x_shape = {tokens, 1, p.M, p.K}, call_.out_shape = {tokens, used, p.M, p.N};
        call_.input_strides = {1, 0}, call_.expert_strides = {gap * used, gap};
        if (p.routing == Routing::one_expert_for_two) {
            call_.x_shape = {tokens / 2, 2, p.M, p.K}, call_.out_shape = {tokens / 2, 2, p.M, p.N};
            call_.input_strides = {2, 1}, call_.expert_strides = {1, 0};
            stored_experts_.resize(tokens / 2);
            for (int index = 0; index < tokens; ++index) {
                stored_experts_[index / 2] = experts_[index] = experts_[index & ~1];
            }
        }
        call_.w_shape = p.routing == Routing::none && p.experts == 1 ? std::vector{p.N, p.K} : std::vector{p.experts, p.N, p.K};
    }

    void fill() {
        const Product & p = product_;
        const size_t values = size_t(p.experts) * p.N * p.K;
        codes_.resize(values * bits_of(p.format) / 8), scales_.resize(values / group_size_of(p.format));
        // No weight is e4m3's NaN.
        const int kept = p.format == Format::mxfp8 ? 0xdf : p.code_mask;
        for (uint8_t & code : codes_) {
            code = uint8_t(random_.below(256) & kept);
        }
        for (size_t at = 0; p.only_word >= 0 && at < codes_.size(); ++at) {
            codes_[at] *= int(at / 4 % (p.K / 8)) == p.only_word;
        }
        for (uint8_t & scale : scales_) {
            scale = uint8_t(p.scale_byte >= 0 ? p.scale_byte + (p.scale_bytes > 1 ? random_.below(p.scale_bytes) : 0) : p.format == Format::nvfp4 ? random_.below(64) : 122 + random_.below(8));
        }
        // The inputs offset an extreme scale, so that the results stay in range.
        const float size = p.scale_byte < 0 ? 1.0f : p.scale_byte < 127 ? 0x1p60f : 0x1p-60f;
        x_.resize(size_t(call_.x_shape[0]) * call_.x_shape[1] * p.M * p.K);
        for (T & value : x_) {
            value = T(random_.between_minus_one_and_one() * size);
        }
    }

    Product product_;
    harness::Random random_;
    Call call_;
    std::vector<T> x_;
    std::vector<uint8_t> codes_, scales_;
    std::vector<uint32_t> inputs_, experts_, stored_inputs_, stored_experts_;
};

// The patched arm must launch `kernel` and no other product, be right in every element, and give the same bits again.
template <typename T>
void check(harness::Cases & cases, const Product & product, const std::string & kernel, const std::string & setting = "") {
    const char * const types[] = {"f32, ", "f16, ", "bf16, "};
    cases.start(types[int(activation_of<T>)] + product.name() + (setting.empty() ? "" : ", ") + setting);
    const Problem<T> problem(product);
    const std::vector<T> got = problem.solved_by(patched::evaluate), again = problem.solved_by(patched::evaluate);
    const bool repeats = memcmp(got.data(), again.data(), got.size() * sizeof(T)) == 0;
    const bool is_meant = machine.launches.rfind(kernel + " on", 0) == 0 && machine.launches.find(',') == machine.launches.rfind(", mxfp4_add_parts_kernel");
    const double error = problem.error_of(got);
    cases.finish(repeats && is_meant && error <= 1, harness::format("error %.3g of what is allowed; ", error) + machine.launches +
        (is_meant ? "" : ", and not " + kernel) + (repeats ? "" : "; a rerun differs"));
}

// A call that the patch is not for must launch what it did before. A quick check leaves the baseline out.
template <typename T>
void check_unchanged(harness::Cases & cases, const Product & product) {
#if HAS_BASELINE
    cases.start(product.name() + ", as before");
    const Problem<T> problem(product);
    const auto outcome_of = [&](void (*evaluate)(const Call &)) -> std::string {
        try {
            problem.solved_by(evaluate);
        } catch (const std::runtime_error & error) { // The fork refuses dense nvfp4.
            return error.what();
        }
        return machine.launches;
    };
    const std::string before = outcome_of(baseline::evaluate), after = outcome_of(patched::evaluate);
    cases.finish(!before.empty() && after == before, after + (after == before ? "" : ", and before " + before));
#endif
}

// A launch goes by whether its blocks fill the GPU, and the shapes here are small.
inline void on_both_sizes_of_gpu(void (*check_all)(const char * setting)) {
    const int own = std::exchange(machine.compute_units, 0);
    check_all("many blocks");
    machine.compute_units = own;
    check_all("few blocks");
}
