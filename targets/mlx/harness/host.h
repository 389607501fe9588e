// As much of MLX's host side as its two dispatch functions use. It stands inside each arm's mlx::core.

struct Dtype {
    int id, size;

    int val() const { return id; }
    bool operator==(Dtype other) const { return id == other.id; }
    bool operator!=(Dtype other) const { return id != other.id; }
};

constexpr Dtype float32{0, 4}, float16{1, 2}, bfloat16{2, 2}, uint8{3, 1}, uint32{4, 4}, int32{5, 4};

inline int size_of(Dtype type) { return type.size; }

using Shape = std::vector<int>;
using Strides = std::vector<int64_t>;

// A view of memory that the harness owns.
class array {
public:
    array(Shape shape, Dtype type, const void * data, Strides strides) : shape_(shape), strides_(strides), type_(type), data_(data) {}

    const Shape & shape() const { return shape_; }
    int shape(int axis) const { return shape_.at(axis < 0 ? axis + ndim() : axis); }
    const Strides & strides() const { return strides_; }
    int ndim() const { return int(shape_.size()); }
    size_t size() const { return std::accumulate(shape_.begin(), shape_.end(), size_t(1), std::multiplies<>()); }
    size_t nbytes() const { return size() * type_.size; }
    Dtype dtype() const { return type_; }
    template <typename T = void>
    T * data() const { return static_cast<T *>(const_cast<void *>(data_)); }
    // The output has its memory already.
    void set_data(size_t bytes) { data_ = data_ || machine.only_records ? data_ : machine.temporary(bytes); }

private:
    Shape shape_;
    Strides strides_;
    Dtype type_;
    const void * data_;
};

template <typename T>
T * gpu_ptr(const array & view) { return static_cast<T *>(view.data()); }

// Drops axes of one element, and joins neighbours that every array steps through evenly.
inline std::tuple<Shape, std::vector<Strides>> collapse_contiguous_dims(const Shape & shape, const std::vector<Strides> & strides) {
    Shape joined;
    std::vector<Strides> steps(strides.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] == 1) {
            continue;
        }
        bool continues = !joined.empty();
        for (size_t index = 0; continues && index < strides.size(); ++index) {
            continues = steps[index].back() == strides[index][axis] * shape[axis];
        }
        if (!continues) {
            joined.push_back(1);
        }
        joined.back() *= shape[axis];
        for (size_t index = 0; index < strides.size(); ++index) {
            steps[index].resize(joined.size());
            steps[index].back() = strides[index][axis];
        }
    }
    return joined.empty() ? std::make_tuple(Shape{1}, std::vector<Strides>(strides.size(), Strides{0})) : std::make_tuple(joined, steps);
}

enum class QuantizationMode { Mxfp4, Mxfp8, Nvfp4, Affine };

struct Stream {
    int index = 0, device = 0;
};

struct Primitive {
    QuantizationMode mode_;
    int bits_, group_size_;
    bool transpose_, right_sorted_;
    Stream stream_;

    const Stream & stream() const { return stream_; }
};

struct QuantizedMatmul : Primitive {
    COMPILED_PLAINLY void eval_gpu(const std::vector<array> & inputs, array & out);
};

struct GatherQMM : Primitive {
    COMPILED_PLAINLY void eval_gpu(const std::vector<array> & inputs, array & out);
};

namespace rocm {

constexpr int kMaxThreadsPerBlock = 1024;

template <typename T, int N>
struct hip_array {
    T data_[N];

    __host__ __device__ const T & operator[](int index) const { return data_[index]; }
};

using Shape = hip_array<int32_t, MAX_NDIM>;
using Strides = hip_array<int64_t, MAX_NDIM>;

struct HWInfo {
    int warp_size = WARP_SIZE, num_cus = machine.compute_units, max_threads_per_cu = 2048;
    bool is_low_cu_igpu = machine.is_small_igpu;
};

struct ArchTuning {
    int qmv_tile_n = 16;
};

struct Device;

struct CommandEncoder {
    Device & device();
    void set_input_array(const array &) {}
    void set_output_array(const array &) {}
    void add_temporary(const array &) {}
    void synchronize() {}

    template <typename... Parameters, typename... Arguments>
    void add_kernel_node(Picked<void (*)(Parameters...)> kernel, dim3 grid, dim3 block, uint32_t shared_bytes, Arguments... arguments) {
        // MLX hands over the arguments' bytes, with no conversion and no defaults.
        static_assert(((sizeof(Parameters) == sizeof(Arguments)) && ...), "an argument has another size than its parameter");
        machine.record(kernel.name, grid, block, kernel.address);
        if (const auto address = kernel.address; address && !machine.only_records) {
            address<<<grid, block, shared_bytes, machine.stream>>>(arguments...);
        }
    }

    template <typename... Arguments>
    void add_kernel_node(Picked<std::nullptr_t> kernel, dim3 grid, dim3 block, const Arguments &...) {
        machine.record(kernel.name, grid, block, false);
    }

    template <typename... Arguments>
    void add_kernel_node_ex(const Arguments &... arguments) { add_kernel_node(arguments...); }
};

struct Device {
    CommandEncoder encoder;

    CommandEncoder & get_command_encoder(const Stream &) { return encoder; }
    int hip_device() const { return 0; }
    int warp_size() const { return WARP_SIZE; }
    bool has_native_wmma() const { return machine.has_matrix_units; }
    bool is_rocblas_available() const { return false; }
};

inline Device & device(int) {
    static Device only;
    return only;
}

inline Device & CommandEncoder::device() { return rocm::device(0); }
inline size_t malloc_async(size_t bytes, CommandEncoder &) { return bytes; }
inline ArchTuning get_arch_tuning(const HWInfo &) { return {}; }
inline bool device_has_fp8_gemm(int) { return false; }
inline bool use_hip_graphs() { return false; }

} // namespace rocm

template <int N = MAX_NDIM, typename T>
rocm::hip_array<T, N> const_param(const std::vector<T> & values) {
    rocm::hip_array<T, N> result{};
    std::copy(values.begin(), values.end(), result.data_);
    return result;
}

inline array ensure_row_contiguous_matrix(const array & view, rocm::CommandEncoder &, const Stream &) { return view; }
inline rocm::HWInfo detect_rocm_hw_info(rocm::Device &) { return {}; }
inline bool wmma_qmm_wavefront_ok() { return WARP_SIZE == 32; }

// The way through rocBLAS, which is for affine weights.
const auto should_use_dequant_gemm_path = [](const auto &...) { return false; };
const auto through_rocblas = [](const auto &...) { harness::fail("the dispatch called rocBLAS, which the harness lacks"); };
const auto dequant_fp8_gemm = through_rocblas, dequant_rocblas_gemm = through_rocblas, dequant_rocblas_gemm_batched = through_rocblas,
    affine_dequantize = through_rocblas, fp_dequantize = through_rocblas;

// Older revisions read indices back for affine experts.
constexpr int hipMemcpyDeviceToHost = 0;
const auto hipMemcpy = [](const auto &...) { return harness::fail("the dispatch read from the GPU, which the harness does not allow"), 0; };
