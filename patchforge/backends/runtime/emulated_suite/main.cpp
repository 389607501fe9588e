// The emulator's test program. Its arguments are `list`, or one of `support`, `forward` and `reversed` with the numbers
// of cases. The GPU code is in preloaded libraries, and a call into one that is absent ends it with the loader's message.
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include <map>

#include "sanitizers.h"
#include "suite.h"

namespace emulator {

void fail(const char * cause) {
    tell_finding("crash", cause);
    _exit(1);
}

void lack(const char * feature) {
    tell_finding("gap", feature);
    _exit(1);
}

static std::map<const char *, size_t> allocations;

void * allocate(size_t bytes) {
    void * data = nullptr;
    if (posix_memalign(&data, 256, bytes)) {
        return nullptr;
    }
    allocations[static_cast<char *>(data)] = bytes;
    return memset(data, poison, bytes);
}

void release(void * data) {
    if (data && !allocations.erase(static_cast<char *>(data))) {
        fail("memory is freed that is not allocated");
    }
    free(data);
}

// A copy may cross the closed parts of an allocation, but not its end.
static void check_transfer(const void * start, size_t bytes, bool is_store) {
    const char * data = static_cast<const char *>(start);
    const auto next = allocations.upper_bound(data);
    if (next == allocations.begin() || data + bytes > std::prev(next)->first + std::prev(next)->second) {
        told_in_this_case.erase(0);
        check_range(start, bytes, is_store, nullptr);
    }
}

void copy(void * to, const void * from, size_t bytes) {
    check_transfer(from, bytes, false);
    check_transfer(to, bytes, true);
    memmove(to, from, bytes);
}

void fill(void * to, int byte, size_t bytes) {
    check_transfer(to, bytes, true);
    memset(to, byte, bytes);
}

void suite::close_off(void * data, size_t bytes) { __asan_poison_memory_region(data, bytes); }
void suite::open_up(void * data, size_t bytes) { __asan_unpoison_memory_region(data, bytes); }

static void on_crash(int number, siginfo_t *, void * context) {
    if (number == SIGFPE && steps_over_division(*static_cast<ucontext_t *>(context))) {
        return;
    }
    tell_finding("crash", strsignal(number));
    _exit(1);
}

static void on_tick(int, siginfo_t *, void *) {
    static uint64_t blocks_before = UINT64_MAX;
    if (wave && shared_watch.blocks_started == blocks_before) {
        tell_finding("hang", "a block does not end");
        _exit(1);
    }
    blocks_before = shared_watch.blocks_started;
}

static void catch_signals() {
    static char stack[1 << 18];
    const stack_t spare{stack, 0, sizeof(stack)};
    sigaltstack(&spare, nullptr);
    struct sigaction action{};
    action.sa_flags = SA_ONSTACK | SA_RESTART | SA_SIGINFO;
    for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGVTALRM}) {
        action.sa_sigaction = number == SIGVTALRM ? on_tick : on_crash;
        sigaction(number, &action, nullptr);
    }
    // Of this process's own time, so that a busy machine makes no hang.
    const timeval period{EMULATOR_HANG_SECONDS, 0};
    const itimerval ticks{period, period};
    setitimer(ITIMER_VIRTUAL, &ticks, nullptr);
}

static void tell_cases() {
    for (const suite::Case & item : suite::list()) {
        std::string steps;
        for (const std::string & step : item.steps) {
            steps += (steps.empty() ? "" : ", ") + quoted(step);
        }
        tell("case", "\"operation\": " + quoted(item.operation) + ", \"parameters\": " + quoted(item.parameters) +
            ", \"steps\": [" + steps + "], \"size\": " + std::to_string(item.size));
    }
}

static suite::Outcome run_case(size_t number) {
    suite::Outcome outcome = suite::run(number);
    const auto may_be_repeated = [&] { return outcome == suite::Outcome::failed && !is_tainted; };
    // A launch's first blocks may have no work, and so not show that the others race or count on lockstep.
    if (may_be_repeated() && shared_watch.has_skipped_blocks() && !shared_watch.has_raced()) {
        const size_t known = shared_watch.launches_in_lockstep();
        shared_watch.record_every_block();
        const suite::Outcome repeated = suite::run(number);
        outcome = shared_watch.launches_in_lockstep() > known ? repeated : outcome;
    }
    // The race is told already. With the timing that a GPU mostly has, the output can show what else is wrong.
    if (may_be_repeated() && shared_watch.has_raced()) {
        waves_keep_step = true;
        tell("again", "\"number\": " + std::to_string(number));
        outcome = suite::run(number);
    }
    return outcome;
}

} // namespace emulator

int main(int argc, char ** argv) {
    using namespace emulator;
    const std::string mode = argv[1];
    observer = &shared_watch;
    is_reversed = mode == "reversed";
    catch_signals();
    if (mode == "list") {
        tell_cases();
    }
    for (int at = 2; at < argc && !is_tainted; ++at) {
        const size_t number = std::stoul(argv[at]);
        told_in_this_case.clear();
        shared_watch.case_starts();
        tell("start", "\"number\": " + std::to_string(number));
        const auto supported = [&] { return suite::is_supported(number) ? suite::Outcome::passed : suite::Outcome::unsupported; };
        const char * const names[] = {"passed", "failed", "unsupported"};
        tell("end", "\"outcome\": " + quoted(names[int(mode == "support" ? supported() : run_case(number))]));
    }
    _exit(0);
}
