// What a target's list of cases and the emulator's test program know of each other.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

// While this is set, no kernel runs and no outcome counts, so `run` may spare itself the inputs and the reference.
namespace emulator { extern bool is_dry; }

namespace emulator::suite {

struct Case {
    std::string operation, parameters;
    // The operations that it computes, by the names that the dispatcher has for them.
    std::vector<std::string> steps;
    // Any measure of its work, to tell small cases from large.
    double size;
    // Optional: the class whose constructor makes it.
    std::string maker;
};

enum class Outcome { passed, failed, unsupported };

// The target defines these three. A case's number is its place in the list.
std::vector<Case> list();
bool is_supported(size_t number);
// The same case gets the same inputs each time. What it prints explains a failure.
Outcome run(size_t number);

// Optional. Gives a case other parameters until the next call, which may have none. False if it cannot take them.
__attribute__((weak)) bool vary(size_t number, const std::map<std::string, std::string> & changes);

// Optional. The largest relative mean squared error that the last `run` let pass because its inputs were unusual.
__attribute__((weak)) double excused_error();

// Inside an allocation that holds several things, kernels may then touch only the parts that are opened.
void close_off(void * data, size_t bytes);
void open_up(void * data, size_t bytes);

} // namespace emulator::suite
