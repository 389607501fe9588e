#include "router.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>

#include "ggml.h"

std::map<std::string, std::string> router::routes;
std::map<std::string, double> router::costs;
int router::tokens;

struct ggml_backend_cuda_context;
struct ggml_cuda_mm_fusion_args_host;

namespace {

using Context = ggml_backend_cuda_context;
using Fusion = ggml_cuda_mm_fusion_args_host;

// A cost counts the weights that are read. About so many products with one take as long as reading it.
constexpr double products_a_read = 48;

template <typename... Values>
std::string words(const char * format, Values... values) {
    char text[200];
    snprintf(text, sizeof(text), format, values...);
    return text;
}

// The function that has the name of ours in this library, or with none in the backend.
template <typename Function>
Function * namesake(Function * own, const std::string & library) {
    static std::map<std::pair<Function *, std::string>, void *> known;
    void *& found = known[{own, library}];
    if (!found) {
        Dl_info ours;
        GGML_ASSERT(dladdr(reinterpret_cast<void *>(own), &ours) && ours.dli_sname);
        void * handle = library.empty() ? RTLD_NEXT : dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
        if (!handle || !(found = dlsym(handle, ours.dli_sname))) {
            GGML_ABORT("%s", dlerror());
        }
    }
    return reinterpret_cast<Function *>(found);
}

template <typename Function>
Function * routed(Function * own, const std::string & call, double cost) {
    router::costs[call] += cost;
    const auto route = router::routes.find(call);
    return namesake(own, route == router::routes.end() ? "" : route->second);
}

std::string matrix(const char * kernel, ggml_type type, long rows) {
    return words("kernel=%s type=%s m=%ld ", kernel, ggml_type_name(type), rows);
}

template <typename Function>
Function * product(Function * own, const char * kernel, const ggml_tensor * x, const ggml_tensor * y, const ggml_tensor * ids) {
    const long n = y->ne[ids ? 2 : 1], experts = ids ? x->ne[2] : 0, used = ids ? ids->ne[0] : 0;
    const double matrices = ids ? std::min(experts, n * used) : x->ne[2], columns = n * (ids ? used : y->ne[2]);
    const std::string call = matrix(kernel, x->type, x->ne[1]) + words("k=%ld n=%ld experts=%ld used=%ld", x->ne[0], n, experts, used);
    return routed(own, call, x->ne[0] * x->ne[1] * (matrices + columns / products_a_read));
}

template <typename Function>
Function * attention(Function * own, const std::string & kernel, const ggml_tensor * dst) {
    const ggml_tensor * q = dst->src[0], * k = dst->src[1], * v = dst->src[2];
    const long group = q->ne[2] / k->ne[2];
    const double cached = (k->ne[0] + v->ne[0]) * k->ne[1] * k->ne[2];
    const std::string call = kernel + words(" hsk=%ld hsv=%ld group=%ld n=%ld kv=%ld", k->ne[0], v->ne[0], group, q->ne[1], k->ne[1]);
    // A cached value is about three times as large as a weight.
    return routed(own, call, cached * (3 + q->ne[1] * group / products_a_read));
}

} // namespace

void ggml_cuda_mul_mat_vec_q(Context & context, const ggml_tensor * x, const ggml_tensor * y, const ggml_tensor * ids, ggml_tensor * dst, const Fusion * fusion) {
    product(ggml_cuda_mul_mat_vec_q, "mmvq", x, y, ids)(context, x, y, ids, dst, fusion);
}

// Each tree has one of these two.
template <typename... Last>
using Mmq = void(Context &, const ggml_tensor *, const ggml_tensor *, const ggml_tensor *, ggml_tensor *, Last...);

void ggml_cuda_mul_mat_q(Context & context, const ggml_tensor * x, const ggml_tensor * y, const ggml_tensor * ids, ggml_tensor * dst) {
    product<Mmq<>>(ggml_cuda_mul_mat_q, "mmq", x, y, ids)(context, x, y, ids, dst);
}

void ggml_cuda_mul_mat_q(Context & context, const ggml_tensor * x, const ggml_tensor * y, const ggml_tensor * ids, ggml_tensor * dst, const Fusion * fusion) {
    product<Mmq<const Fusion *>>(ggml_cuda_mul_mat_q, "mmq", x, y, ids)(context, x, y, ids, dst, fusion);
}

// It depends on the tile, so it goes where the products with such a matrix go.
bool ggml_cuda_mmq_fusion_is_efficient(ggml_type type, ggml_prec precision, int64_t rows, int64_t columns, int64_t channels, int device) {
    const std::string start = matrix("mmq", type, rows);
    const auto route = router::routes.lower_bound(start);
    const bool is_routed = route != router::routes.end() && route->first.rfind(start, 0) == 0;
    return namesake(ggml_cuda_mmq_fusion_is_efficient, is_routed ? route->second : "")(type, precision, rows, columns, channels, device);
}

bool ggml_cuda_should_use_mmvq(ggml_type type, int cc, int64_t columns) {
    const std::string call = words("kernel=mmvq-batch type=%s n=%ld", ggml_type_name(type), columns);
    return (ggml_is_quantized(type) ? routed(ggml_cuda_should_use_mmvq, call, 0) : namesake(ggml_cuda_should_use_mmvq, ""))(type, cc, columns);
}

int get_mmvq_mmid_max_batch(ggml_type type, int cc) {
    const int most = namesake(get_mmvq_mmid_max_batch, "")(type, cc);
    const std::string call = words("kernel=mmvq-batch-experts type=%s n=%d most=%d", ggml_type_name(type), router::tokens, most);
    return ggml_is_quantized(type) ? routed(get_mmvq_mmid_max_batch, call, 0)(type, cc) : most;
}

void ggml_cuda_flash_attn_ext_tile(Context & context, ggml_tensor * dst) {
    attention(ggml_cuda_flash_attn_ext_tile, "kernel=fattn-tile", dst)(context, dst);
}

template <int DKQ, int DV, int ncols1, int ncols2>
void ggml_cuda_flash_attn_ext_mma_f16_case(ggml_backend_cuda_context & context, ggml_tensor * dst) {
    const std::string kernel = words("kernel=fattn-mma ncols1=%d ncols2=%d", ncols1, ncols2);
    attention<void(Context &, ggml_tensor *)>(ggml_cuda_flash_attn_ext_mma_f16_case<DKQ, DV, ncols1, ncols2>, kernel, dst)(context, dst);
}

#define INSTANCE(...) template void ggml_cuda_flash_attn_ext_mma_f16_case<__VA_ARGS__>(Context &, ggml_tensor *);
#define EACH_GROUP(...) INSTANCE(__VA_ARGS__, 1) INSTANCE(__VA_ARGS__, 2) INSTANCE(__VA_ARGS__, 4) INSTANCE(__VA_ARGS__, 8) INSTANCE(__VA_ARGS__, 16) INSTANCE(__VA_ARGS__, 32)
#define HEADS(...) EACH_GROUP(__VA_ARGS__, 1) EACH_GROUP(__VA_ARGS__, 2) EACH_GROUP(__VA_ARGS__, 4) EACH_GROUP(__VA_ARGS__, 8) EACH_GROUP(__VA_ARGS__, 16) EACH_GROUP(__VA_ARGS__, 32) EACH_GROUP(__VA_ARGS__, 64)

HEADS(64, 64) HEADS(80, 80) HEADS(96, 96) HEADS(112, 112) HEADS(128, 128) HEADS(192, 128) HEADS(256, 256) HEADS(320, 256) HEADS(512, 512) HEADS(576, 512)
