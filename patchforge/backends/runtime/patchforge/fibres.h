// One fibre for each thread of a block. A wave runs as far as it can before the next one starts, and
// half of the launches go in reverse order, so a missing barrier changes the result.
#pragma once

#include <sys/mman.h>
#include <ucontext.h>

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define __SANITIZE_ADDRESS__ 1
#endif
#endif

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
inline void __sanitizer_start_switch_fiber(void **, const void *, size_t) {}
inline void __sanitizer_finish_switch_fiber(void *, const void **, size_t *) {}
#endif

// swapcontext makes a system call, so it is used only to start a fibre where these are available.
#if defined(__x86_64__) && !defined(EMULATOR_PORTABLE_SWITCH)
#define EMULATOR_BUILTIN_JUMPS
#endif

struct uint3 { unsigned x, y, z; };

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

inline uint3 threadIdx, blockIdx;
inline dim3 blockDim, gridDim;

namespace emulator {

constexpr int max_threads = 1024;
constexpr size_t max_shared_bytes = 64 << 10;
constexpr size_t stack_bytes = 128 << 10;

enum class State { ready, at_shuffle, at_barrier, done };

struct Fibre {
    ucontext_t context;
    void * jump[5];
    const void * stack = nullptr;
    size_t stack_size = 0;
    bool started = false;
    State state = State::done;
    uint3 index;
    uint64_t offered, received;
    int partner_mask;
};

struct Launch {
    dim3 grid, block;
    size_t shared_bytes;
    Launch(dim3 grid, dim3 block, size_t shared_bytes = 0, void * = nullptr) : grid(grid), block(block), shared_bytes(shared_bytes) {}
};

inline Fibre scheduler, fibres[max_threads];
inline Fibre * current;
inline void (*kernel)(const void *);
inline const void * kernel_arguments;
inline void * dynamic_shared;

#ifdef EMULATOR_BUILTIN_JUMPS
__attribute__((noinline, no_sanitize("address", "undefined"))) inline void resume(Fibre & to) {
    if (to.started) {
        __builtin_longjmp(to.jump, 1);
    }
    setcontext(&to.context);
}
#endif

__attribute__((noinline, no_sanitize("address", "undefined"))) inline void switch_to(Fibre & from, Fibre & to) {
    void * fake_stack = nullptr;
    from.started = true;
    __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_size);
#ifdef EMULATOR_BUILTIN_JUMPS
    if (__builtin_setjmp(from.jump) == 0) {
        resume(to);
    }
#else
    swapcontext(&from.context, &to.context);
#endif
    __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

inline void pause(State state) {
    current->state = state;
    switch_to(*current, scheduler);
}

inline void fibre_main() {
    __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_size);
    for (;;) {
        kernel(kernel_arguments);
        pause(State::done);
    }
}

inline void wait_for_block() { pause(State::at_barrier); }

inline uint64_t exchange(uint64_t value, int mask) {
    current->offered = value;
    current->partner_mask = mask;
    pause(State::at_shuffle);
    return current->received;
}

inline void give_stack(Fibre & fibre) {
    void * stack = mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED) {
        harness::fail("no memory for a fibre's stack");
    }
    fibre.stack = stack;
    fibre.stack_size = stack_bytes;
    getcontext(&fibre.context);
    fibre.context.uc_stack.ss_sp = stack;
    fibre.context.uc_stack.ss_size = stack_bytes;
    makecontext(&fibre.context, fibre_main, 0);
}

inline void run_wave(Fibre * wave, int lanes, bool reversed) {
    for (bool shuffled = true; shuffled;) {
        for (int step = 0; step < lanes; ++step) {
            current = &wave[reversed ? lanes - 1 - step : step];
            if (current->state == State::ready) {
                threadIdx = current->index;
                switch_to(scheduler, *current);
            }
        }
        shuffled = false;
        for (int lane = 0; lane < lanes; ++lane) {
            if (wave[lane].state == State::at_shuffle) {
                const int partner = lane ^ wave[lane].partner_mask;
                // Reading a lane that takes no part is undefined, so it yields NaN.
                wave[lane].received = partner < lanes && wave[partner].state == State::at_shuffle ? wave[partner].offered : ~0ull;
                shuffled = true;
            }
        }
        for (int lane = 0; lane < lanes && shuffled; ++lane) {
            wave[lane].state = wave[lane].state == State::at_shuffle ? State::ready : wave[lane].state;
        }
    }
}

inline void run_block(int threads, bool reversed) {
    const int waves = (threads + WARP_SIZE - 1) / WARP_SIZE;
    for (int thread = 0; thread < threads; ++thread) {
        fibres[thread].state = State::ready;
    }
    for (bool waiting = true; waiting;) {
        for (int step = 0; step < waves; ++step) {
            const int first = (reversed ? waves - 1 - step : step) * WARP_SIZE;
            run_wave(&fibres[first], std::min(WARP_SIZE, threads - first), reversed);
        }
        waiting = false;
        for (int thread = 0; thread < threads; ++thread) {
            if (fibres[thread].state == State::at_barrier) {
                fibres[thread].state = State::ready;
                waiting = true;
            }
        }
    }
}

inline void run_grid(const Launch & launch) {
    const dim3 grid = gridDim = launch.grid, block = blockDim = launch.block;
    const int threads = block.x * block.y * block.z;
    if (threads < 1 || threads > max_threads || !grid.x || !grid.y || !grid.z || grid.y > 65535 || grid.z > 65535 ||
        launch.shared_bytes > max_shared_bytes) {
        harness::fail("invalid launch configuration");
    }
    for (int thread = 0; thread < threads; ++thread) {
        fibres[thread].index = {thread % block.x, thread / block.x % block.y, thread / block.x / block.y};
        if (!fibres[thread].stack) {
            give_stack(fibres[thread]);
        }
    }
    // The Thue-Morse sequence, so that no regular pattern of launches always meets the same order.
    static unsigned launches = 0;
    const bool reversed = __builtin_parity(launches++);
    dynamic_shared = malloc(launch.shared_bytes ? launch.shared_bytes : 1);
    for (uint64_t index = 0; index < uint64_t(grid.x) * grid.y * grid.z; ++index) {
        blockIdx = {unsigned(index % grid.x), unsigned(index / grid.x % grid.y), unsigned(index / grid.x / grid.y)};
        memset(dynamic_shared, 0xa5, launch.shared_bytes);
        run_block(threads, reversed);
    }
    free(dynamic_shared);
}

template <typename Body>
void launch(const Launch & configuration, const Body & body) {
    kernel = [](const void * arguments) { (*static_cast<const Body *>(arguments))(); };
    kernel_arguments = &body;
    run_grid(configuration);
}

} // namespace emulator
