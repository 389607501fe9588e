// Takes the sanitizers' reports. Their own would come once a process, and a fault in one case would hide the next's.
// Units are linked with --wrap for each name here.
#pragma once

#include <cstring>

#include "division.h"
#include "shared_watch.h"

namespace emulator {

inline std::string place_of(char * data) {
    void * start = nullptr;
    size_t bytes = 0;
    const std::string kind = __asan_locate_address(data, nullptr, 0, &start, &bytes);
    char * const first = static_cast<char *>(start);
    if (kind != "heap" && kind != "global") {
        return "outside a local variable";
    }
    const std::string what = std::to_string(bytes) + (first == dynamic_shared ? " bytes of shared memory" : kind == "heap" ? " allocated bytes" : " bytes of a variable");
    if (data < first) {
        return std::to_string(first - data) + " bytes before the start of " + what;
    }
    if (data < first + bytes) {
        return "outside any tensor, or after it was freed";
    }
    return (data == first + bytes ? "just" : std::to_string(data - first - bytes) + " bytes") + " past the end of " + what;
}

inline void on_poisoned_access(const void * address, size_t bytes, bool is_store, const void * site) {
    char * const data = static_cast<char *>(const_cast<void *>(address));
    if (shared_watch.takes(data, bytes, is_store, site) || !is_news(site)) {
        return;
    }
    is_tainted |= is_store;
    char * bad = data;
    while (bad < data + bytes - 1 && (!__asan_address_is_poisoned(bad) || shared_watch.holds(bad))) {
        ++bad;
    }
    tell_finding(is_store ? "bad write" : "bad read", std::to_string(bytes) + " bytes, " + place_of(bad));
}

// An access of an odd size is reported by its first byte or its last, and with some compilers by its start for both.
inline void on_poisoned_end(const void * address, size_t bytes, bool is_store, const void * site) {
    on_poisoned_access(address, shared_watch.holds(static_cast<const char *>(address)) ? 1 : bytes, is_store, site);
}

// Unoptimized kernels copy small structures all the time, and the sanitizer's own check and copy would take half a run.
struct Shadow {
    size_t scale, offset;
    void * (*const move)(void *, const void *, size_t) = reinterpret_cast<decltype(move)>(dlsym(RTLD_NEXT, "memmove"));

    Shadow() { __asan_get_shadow_mapping(&scale, &offset); }

    bool is_poisoned(const void * data, size_t bytes) const {
        const auto mark_of = [&](size_t address) { return reinterpret_cast<const signed char *>((address >> scale) + offset); };
        const size_t end = size_t(data) + bytes - 1;
        if (bytes > 256) {
            return __asan_region_is_poisoned(const_cast<void *>(data), bytes);
        }
        // A mark of 0 opens its whole granule, and a positive one so many bytes of it.
        for (const signed char * mark = mark_of(size_t(data)); bytes && mark <= mark_of(end); ++mark) {
            if (*mark && (mark < mark_of(end) || *mark <= int(end & ((1 << scale) - 1)))) {
                return true;
            }
        }
        return false;
    }
};

// The units' own initializers run first.
inline const Shadow & shadow() {
    static const Shadow once;
    return once;
}

inline void check_range(const void * data, size_t bytes, bool is_store, const void * site) {
    if (shadow().is_poisoned(data, bytes)) {
        on_poisoned_access(data, bytes, is_store, site);
    }
}

inline void on_undefined(const char * kind, const char * detail, const void * site) {
    if (is_news(site)) {
        tell_finding(kind, detail);
    }
}

} // namespace emulator

#define CALLER __builtin_return_address(0)

#define ACCESS_REPORTS(access, is_store)                                                      \
    ACCESS_REPORT(access, is_store, 1) ACCESS_REPORT(access, is_store, 2)                     \
    ACCESS_REPORT(access, is_store, 4) ACCESS_REPORT(access, is_store, 8)                     \
    ACCESS_REPORT(access, is_store, 16)                                                       \
    void __wrap___asan_report_##access##_n_noabort(const void * data, size_t bytes) {         \
        emulator::on_poisoned_end(data, bytes, is_store, CALLER);                             \
    }

#define ACCESS_REPORT(access, is_store, bytes)                                                \
    void __wrap___asan_report_##access##bytes##_noabort(const void * data) {                  \
        emulator::on_poisoned_access(data, bytes, is_store, CALLER);                          \
    }

#define UNDEFINED(name, kind, detail) \
    void __wrap___ubsan_handle_##name() { emulator::on_undefined(kind, detail, CALLER); }

extern "C" {

ACCESS_REPORTS(load, false)
ACCESS_REPORTS(store, true)

void * __wrap___asan_memmove(void * to, const void * from, size_t bytes) {
    emulator::check_range(from, bytes, false, CALLER);
    if (!emulator::shadow().is_poisoned(to, bytes)) {
        return emulator::shadow().move(to, from, bytes);
    }
    // Other lanes may run, and change the source, before this one stores.
    const std::string loaded(static_cast<const char *>(from), bytes);
    emulator::on_poisoned_access(to, bytes, true, static_cast<char *>(CALLER) - 1);
    return memcpy(to, loaded.data(), bytes);
}

void * __wrap___asan_memcpy(void * to, const void * from, size_t bytes) __attribute__((alias("__wrap___asan_memmove")));

void * __wrap___asan_memset(void * to, int byte, size_t bytes) {
    emulator::check_range(to, bytes, true, CALLER);
    return memset(to, byte, bytes);
}

// It does not know the fibres' stacks.
void __wrap___asan_handle_no_return() {}

UNDEFINED(add_overflow, "overflow", "a signed sum overflows")
UNDEFINED(sub_overflow, "overflow", "a signed difference overflows")
UNDEFINED(mul_overflow, "overflow", "a signed product overflows")
UNDEFINED(negate_overflow, "overflow", "a negation overflows")
UNDEFINED(shift_out_of_bounds, "shift", "the shift is negative, or as wide as its type")
UNDEFINED(out_of_bounds, "bad index", "the index is outside the array")
UNDEFINED(float_cast_overflow, "conversion", "the float is NaN, or outside the integer's range")
UNDEFINED(type_mismatch_v1, "alignment", "the address is not aligned for its type")
UNDEFINED(load_invalid_value, "bad value", "a bool holds neither 0 nor 1")

void __wrap___ubsan_handle_divrem_overflow() {
    emulator::on_undefined("division", "an integer is divided by zero, or the quotient overflows", CALLER);
    emulator::expects_bad_division = emulator::wave != nullptr;
}

const char * __asan_default_options() {
    return "detect_leaks=0:halt_on_error=0:detect_stack_use_after_return=0:replace_intrin=0:detect_odr_violation=0:"
           "redzone=512:quarantine_size_mb=32:malloc_context_size=0:max_malloc_fill_size=0:allocator_may_return_null=1:"
           "handle_segv=0:handle_sigbus=0:handle_sigfpe=0:symbolize=0:alloc_dealloc_mismatch=0";
}

} // extern "C"
