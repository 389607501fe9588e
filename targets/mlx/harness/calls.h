// What passes between a harness and either arm's dispatch.

constexpr bool is_a_format(int bits, int group_size) {
    return bits == 4 ? group_size <= 64 : bits == 8 && group_size == 32;
}

enum class Activation { f32, f16, bf16 };

// One call of quantized_matmul or, with `experts`, of gather_qmm. The pointers are the device's.
struct Call {
    Format format = Format::mxfp4;
    // MLX lets a caller pass other ones than the format's own, for which 0 stands.
    int bits = 0, group_size = 0;
    Activation type = Activation::bf16;
    // Of the weights as [..., N, K], before they are packed.
    std::vector<int> x_shape, w_shape, out_shape;
    const void * x = nullptr, * codes = nullptr, * scales = nullptr;
    void * out = nullptr;
    // For each matrix of the output, which one of x and which one of the weights.
    const uint32_t * inputs = nullptr, * experts = nullptr;
    std::vector<int64_t> input_strides, expert_strides;
    bool is_sorted = false, is_transposed = true;
};

template <typename T>
struct Type {
    using type = T;
};

// A kernel that the dispatch chose. One that is not compiled has no address.
template <typename Address>
struct Picked {
    const char * name;
    Address address;

    Picked(const char * kernel_name, Address kernel) : name(kernel_name), address(kernel) {}

    // The dispatch may assign one kernel over another, of which only one is compiled.
    template <typename Other>
    Picked & operator=(const Picked<Other> & other) {
        name = other.name;
        address = nullptr;
        return *this;
    }
};

// What the dispatch is told of the GPU, and what it has launched since `launches` was cleared.
struct Machine {
    bool has_matrix_units = false, is_small_igpu = false;
    // A gfx1151 has 20 workgroup processors.
    int compute_units = 20;
    // For a call that has no data.
    bool only_records = false;
    harness::Stream stream = nullptr;
    std::string launches;
    std::map<size_t, harness::Buffer<uint8_t>> temporaries;

    // One for each size, since a benchmark cannot allocate while it records its launches.
    void * temporary(size_t bytes) { return temporaries.try_emplace(bytes, bytes).first->second.get(); }

    void record(const char * kernel, dim3 grid, dim3 block, bool is_compiled) {
        launches += harness::format("%s%s%s on %ux%ux%u blocks of %ux%u", launches.empty() ? "" : ", ", is_compiled ? "" : "another mode's ",
            kernel, grid.x, grid.y, grid.z, block.x, block.y);
    }
} machine;
