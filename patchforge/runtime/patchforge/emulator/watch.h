// What a program asks of the emulator's linked runtime, which watches for races and other faults.
#pragma once

#include <cstddef>

namespace emulator::watch {

struct Rules {
    // A harness keeps to CUDA's limits too, and ends at its first fault.
    bool is_harness;
    bool imitates_lockstep;
    bool is_reversed;
};

// Each runtime is for one size of wave, so a program with another does not link.
template <int wave_size>
void start(const Rules & rules);
void case_starts();

// Tells which kernels the case would launch.
void run_dry(void (*run)(size_t), size_t number);

bool has_damaged_memory();
size_t launches_in_lockstep();
// Each says whether a case that failed should run again in that way, and sets it up.
bool repeats_with_every_block();
bool repeats_in_step();

} // namespace emulator::watch
