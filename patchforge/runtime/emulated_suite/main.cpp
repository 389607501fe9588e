// The emulator's test program. Its arguments are `list`, or one of `support`, `dry`, `forward` and `reversed` with a word
// for each case: its number, and then the names and values of any parameters to change.
// The GPU code is in preloaded libraries, and a call into one that is absent ends it with the loader's message.
#include <unistd.h>

#include <sstream>

#include <patchforge/emulator/watch.h>

#include "findings.h"
#include "suite.h"

namespace emulator {

static void tell_cases() {
    for (const suite::Case & item : suite::list()) {
        tell("case", "\"operation\": " + quoted(item.operation) + ", \"parameters\": " + quoted(item.parameters) +
            ", \"steps\": " + listed(item.steps) + ", \"maker\": " + quoted(item.maker) + ", \"size\": " + std::to_string(item.size));
    }
}

static suite::Outcome run_case(size_t number) {
    suite::Outcome outcome = suite::run(number);
    const auto may_be_repeated = [&] { return outcome == suite::Outcome::failed && !watch::has_damaged_memory(); };
    // A launch's first blocks may have no work, and so not show that the others race or count on lockstep.
    if (may_be_repeated() && watch::repeats_with_every_block()) {
        const size_t known = watch::launches_in_lockstep();
        const suite::Outcome repeated = suite::run(number);
        outcome = watch::launches_in_lockstep() > known ? repeated : outcome;
    }
    // The race is told already. With the timing that a GPU mostly has, the output can show what else is wrong.
    if (may_be_repeated() && watch::repeats_in_step()) {
        tell("again", "\"number\": " + std::to_string(number));
        outcome = suite::run(number);
    }
    return outcome;
}

} // namespace emulator

int main(int argc, char ** argv) {
    using namespace emulator;
    const std::string mode = argv[1];
    watch::start<EMULATOR_WAVE_SIZE>({false, true, mode == "reversed"});
    if (mode == "list") {
        tell_cases();
    }
    for (int at = 2; at < argc && !watch::has_damaged_memory(); ++at) {
        std::istringstream words(argv[at]);
        size_t number;
        std::map<std::string, std::string> changes;
        words >> number;
        for (std::string name; words >> name; ) {
            words >> changes[name];
        }
        watch::case_starts();
        tell("start", "\"number\": " + std::to_string(at - 2));
        if (suite::vary ? !suite::vary(number, changes) : !changes.empty()) {
            puts("the case cannot take these parameters");
            tell("end", "\"outcome\": \"failed\"");
            continue;
        }
        suite::Outcome outcome = suite::Outcome::passed;
        if (mode == "dry") {
            watch::run_dry([](size_t number) { suite::run(number); }, number);
        } else if (mode != "support") {
            outcome = run_case(number);
        } else if (!suite::is_supported(number)) {
            outcome = suite::Outcome::unsupported;
        }
        const char * const names[] = {"passed", "failed", "unsupported"};
        const double excused = suite::excused_error ? suite::excused_error() : 0;
        tell("end", "\"outcome\": " + quoted(names[int(outcome)]) + ", \"excused_error\": " + std::to_string(excused));
    }
    _exit(0);
}
