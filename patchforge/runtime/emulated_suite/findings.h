// How the test program tells patchforge what happens: one JSON object a line, among whatever the upstream prints.
#pragma once

#include <dlfcn.h>
#include <execinfo.h>
#include <unistd.h>

#include <cstdio>
#include <string>
#include <unordered_set>

namespace emulator {

inline std::string quoted(const std::string & text) {
    std::string result = "\"";
    for (const unsigned char letter : text) {
        char escape[8];
        snprintf(escape, sizeof(escape), letter < ' ' || letter > '~' || letter == '"' || letter == '\\' ? "\\u%04x" : "%c", letter);
        result += escape;
    }
    return result + "\"";
}

template <typename Texts>
std::string listed(const Texts & texts) {
    std::string items;
    for (const std::string & text : texts) {
        items += (items.empty() ? "" : ", ") + quoted(text);
    }
    return "[" + items + "]";
}

inline void tell(const char * type, const std::string & members) {
    printf("\npatchforge-emulator {\"type\": \"%s\", %s}\n", type, members.c_str());
    fflush(stdout);
}

// A module and an offset into it, for a symbolizer. The address is one that a call returns to.
inline std::string frame_of(const void * address) {
    Dl_info module;
    if (!dladdr(address, &module)) {
        return "[\"\", 0]";
    }
    const auto offset = static_cast<const char *>(address) - static_cast<const char *>(module.dli_fbase) - 1;
    return "[" + quoted(module.dli_fname) + ", " + std::to_string(offset) + "]";
}

// Set once memory may have been damaged, so that the next case gets a fresh process.
inline bool is_tainted;
inline bool stops_at_a_fault;

inline std::unordered_set<size_t> told_in_this_case;

// A loop repeats its fault a million times, and once a case is enough.
inline bool is_news(const void * site, const void * other = nullptr) {
    return told_in_this_case.insert(size_t(site) * 31 + size_t(other)).second;
}

// `other` is the second place of a fault that takes two.
inline void tell_finding(const char * kind, const std::string & detail, const void * other = nullptr) {
    std::string frames;
    void * addresses[16];
    for (int depth = backtrace(addresses, 16), at = 0; at < depth; ++at) {
        frames += (frames.empty() ? "" : ", ") + frame_of(addresses[at]);
    }
    tell("finding", "\"kind\": " + quoted(kind) + ", \"detail\": " + quoted(detail) + ", \"frames\": [" + frames +
        "], \"other\": " + (other ? frame_of(other) : "null"));
    const bool is_about_order = other || std::string(kind) == "divergence";
    if (stops_at_a_fault && !is_about_order) {
        _exit(1);
    }
}

} // namespace emulator
