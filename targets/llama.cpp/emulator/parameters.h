// Sets a case's parameters by the names that it prints. Each case of test-backend-ops spells its members through one
// macro, in which the target file puts a call of `parameters::visit`.
#pragma once

#include <array>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <sstream>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "ggml.h"

namespace parameters {

// Those that are still to be set, and what puts the others back.
inline std::map<std::string, std::string> wanted;
inline std::vector<std::function<void()>> undoing;

// How the inputs are filled. Activations of real models reach both sizes.
inline thread_local std::string values;
inline const std::map<std::string, float> largest_values = {{"large", 400}, {"small", 0.001f}};

// Of values such as `v:1000`, which fill the input of that name with numbers of one sign, up to that size.
inline float named_size() { return values.find(':') == std::string::npos ? 0 : atof(&values[values.find(':') + 1]); }

template <typename T>
bool parse(const std::string & text, T & value) {
    if constexpr (std::is_same_v<T, ggml_type>) {
        for (int type = 0; type < GGML_TYPE_COUNT; ++type) {
            const char * name = ggml_type_name(ggml_type(type));
            if (name && text == name) {
                value = ggml_type(type);
                return true;
            }
        }
        return false;
    } else if constexpr (std::is_arithmetic_v<T>) {
        std::istringstream stream(text);
        return stream >> value && stream.eof();
    } else {
        return false;
    }
}

template <typename T, size_t count>
bool parse(const std::string & text, std::array<T, count> & values) {
    std::istringstream stream(text.substr(1, text.size() - 2));
    size_t done = 0;
    for (std::string item; std::getline(stream, item, ',') && done < count && parse(item, values[done]); ) {
        ++done;
    }
    return done == count;
}

// The members are const, but their object is not, and its graph is built anew for each run.
template <typename T>
void visit(const char * name, const T & member) {
    if constexpr (std::is_trivially_copy_assignable_v<T>) {
        T value = member;
        if (const auto found = wanted.find(name); found != wanted.end() && parse(found->second, value)) {
            T * place = const_cast<T *>(&member);
            undoing.push_back([place, before = member] { *place = before; });
            *place = value;
            wanted.erase(found);
        }
    }
}

// False if the case cannot take them all. It prints which.
template <typename Case>
bool set(Case & test, const std::map<std::string, std::string> & changes) {
    wanted = changes;
    values = wanted["values"];
    if (values.empty() || values == "skewed" || values == "gaps" || largest_values.count(values) || named_size() > 0) {
        wanted.erase("values");
    }
    test.vars();
    size_t left = wanted.size();
    for (const auto & [name, value] : wanted) {
        printf("%s cannot be %s, %s", name.c_str(), value.c_str(), --left ? "and " : "so\n");
    }
    return std::exchange(wanted, {}).empty();
}

inline void restore() {
    for (; !undoing.empty(); undoing.pop_back()) {
        undoing.back()();
    }
}

} // namespace parameters
