// The emulated device with its watch for faults: the one runtime under harnesses and under the upstream's tests.
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include <map>
#include <set>
#include <utility>

#include <patchforge/emulator/watch.h>

#include "sanitizers.h"
#include "suite.h"

namespace emulator {

static sigjmp_buf end_of_the_dry_run;
static std::set<std::string> dry_kernels, dry_functions;

// Host code may stumble in a dry run, since no kernel has given it a result.
[[noreturn]] static void stop(const char * kind, const char * detail) {
    if (is_dry) {
        siglongjmp(end_of_the_dry_run, 1);
    }
    tell_finding(kind, detail);
    _exit(1);
}

void fail(const char * cause) { stop("crash", cause); }
void lack(const char * feature) { stop("gap", feature); }

void stand_in_for(const char * symbol, const void * caller) {
    if (Dl_info library; !is_dry && dladdr(caller, &library)) {
        fprintf(stderr, "symbol lookup error: %s: undefined %s: %s\n", library.dli_fname, wave ? "kernel" : "symbol", symbol);
        _exit(127);
    }
    (is_launching ? dry_kernels : dry_functions).insert(symbol);
}

void watch::run_dry(void (*run)(size_t), size_t number) {
    is_dry = true;
    if (!sigsetjmp(end_of_the_dry_run, 1)) {
        run(number);
    }
    is_dry = is_launching = false;
    uint64_t threads = 0;
    uint32_t geometry = 0;
    for (const auto & [grid, block, shared_bytes] : std::exchange(dry_launches, {})) {
        threads += uint64_t(grid.x) * grid.y * grid.z * block.x * block.y * block.z;
        for (const uint32_t size : {grid.x, grid.y, grid.z, block.x, block.y, block.z, uint32_t(shared_bytes)}) {
            geometry = geometry * 1000003 + size;
        }
    }
    tell("launches", "\"kernels\": " + listed(std::exchange(dry_kernels, {})) + ", \"functions\": " +
        listed(std::exchange(dry_functions, {})) + ", \"threads\": " + std::to_string(threads) +
        ", \"geometry\": " + std::to_string(geometry));
}

static std::map<const char *, size_t> allocations;

void * allocate(size_t bytes) {
    void * data = nullptr;
    if (posix_memalign(&data, 256, bytes)) {
        return nullptr;
    }
    allocations[static_cast<char *>(data)] = bytes;
    return is_dry ? data : memset(data, poison, bytes);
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
    if (!is_dry) {
        check_transfer(from, bytes, false);
        check_transfer(to, bytes, true);
        memmove(to, from, bytes);
    }
}

void fill(void * to, int byte, size_t bytes) {
    if (!is_dry) {
        check_transfer(to, bytes, true);
        memset(to, byte, bytes);
    }
}

void suite::close_off(void * data, size_t bytes) { __asan_poison_memory_region(data, bytes); }
void suite::open_up(void * data, size_t bytes) { __asan_unpoison_memory_region(data, bytes); }

static void on_crash(int number, siginfo_t *, void * context) {
    if (number == SIGFPE && steps_over_division(*static_cast<ucontext_t *>(context))) {
        return;
    }
    fail(strsignal(number));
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

template <>
void watch::start<wave_size>(const Rules & rules) {
    observer = &shared_watch;
    is_reversed |= rules.is_reversed;
    max_grid_height = rules.is_harness ? max_grid_height : INT32_MAX;
    stops_at_a_fault = rules.is_harness;
    shared_watch.imitates_lockstep = rules.imitates_lockstep;
    catch_signals();
}

void watch::case_starts() {
    told_in_this_case.clear();
    shared_watch.case_starts();
}

bool watch::has_damaged_memory() { return is_tainted; }

bool watch::repeats_with_every_block() {
    const bool may_show_more = shared_watch.has_skipped_blocks() && !shared_watch.has_raced();
    if (may_show_more) {
        shared_watch.record_every_block();
    }
    return may_show_more;
}

bool watch::repeats_in_step() { return waves_keep_step = shared_watch.has_raced(); }

size_t watch::launches_in_lockstep() { return shared_watch.launches_in_lockstep(); }

} // namespace emulator
