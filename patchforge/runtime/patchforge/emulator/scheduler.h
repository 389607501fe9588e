// Runs a grid. A wave goes as far as it can before the next one starts, and so does a lane, so a missing barrier
// changes the result in one thread order or the other. A program includes this once.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "fibres.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace emulator {

int lane;
void * dynamic_shared;
bool launch_was_refused, is_dry;

// Of a dry run: all its launches, and whether one is under way.
inline std::vector<Launch> dry_launches;
inline bool is_launching;

// Whether blocks, waves and lanes start with the last.
inline bool is_reversed = getenv("PATCHFORGE_EMULATOR_REVERSED") && *getenv("PATCHFORGE_EMULATOR_REVERSED");

// CUDA's limit, which a harness must keep to. HIP's is that of x.
inline unsigned max_grid_height = 65535;

struct Region { char * data; size_t bytes; };

// Is told how a launch goes. This one ignores it all.
struct Observer {
    virtual void launch_starts(const void * /* site */) {}
    virtual void launch_is_refused() { fail("invalid launch configuration"); }
    virtual void kernel_cannot_start(const char * cause) { fail(cause); }
    virtual void registers_are_misused(const char * how) { fail(how); }
    virtual void block_starts() {}
    virtual void block_uses(Region /* shared memory */) {}
    virtual void block_ends() {}
    virtual void lanes_meet_apart() {}
    virtual void barriers_pair_wrongly() {}
};

inline Observer no_observer;
inline Observer * observer = &no_observer;

inline Context scheduler;
inline Fibre fibres[max_threads];
// The lanes of the running wave, or null outside a kernel.
inline Fibre * wave;
// Its lanes by what they wait for.
inline uint64_t runnable, at_store, at_load, at_meeting, at_barrier;
// It moves on whenever lanes have waited for each other, and `barrier_time` follows when the whole block has.
inline uint64_t sync_time, barrier_time;
inline uint64_t shared_stores;
inline bool is_atomic;
// Whether a wave gives way to the others at each access to shared memory that is watched.
inline bool waves_keep_step;

inline Meeting meetings[2];
inline Meeting * gathering = meetings, * held;
inline Votes votes_cast, votes_counted;
// Where the first thread waits, whether any of this block have waited elsewhere, and how many threads there were then.
inline int barrier_line, met_apart;
inline bool has_barriers_apart;
inline std::vector<Region> block_regions;
// Without the lasting regions, which may be other kernels'.
inline size_t block_shared_bytes;
inline void (*thread_body)(const void *);
inline const void * thread_arguments;

// Shared memory that is declared outside any function.
inline std::vector<Region> & lasting_regions() {
    static std::vector<Region> regions;
    return regions;
}

// Lanes on different branches meet apart. The earlier line goes first, as it mostly would on a GPU.
inline void hold_meeting() {
    int first_line = INT32_MAX;
    for (uint64_t rest = at_meeting; rest; rest &= rest - 1) {
        const int number = __builtin_ctzll(rest);
        if (wave[number].line < first_line) {
            first_line = wave[number].line;
            runnable = 0;
        }
        runnable |= uint64_t(wave[number].line == first_line) << number;
    }
    held = gathering;
    gathering = meetings + (held == meetings);
    held->lanes = runnable;
    held->has_result = false;
    if ((at_meeting &= ~runnable)) {
        memcpy(gathering->offers, held->offers, sizeof(held->offers));
        observer->lanes_meet_apart();
    }
    ++sync_time;
}

// Where lanes have drifted apart, a store is more often meant for a load than the other way round.
inline void take_next_access() { std::swap(runnable, at_store ? at_store : at_load); }

// Goes to the wave's next lane, or to the scheduler once all are done or at the barrier.
inline void hand_over(Context & from) {
    if (!runnable) {
        if (at_store | at_load) {
            // The offers of a meeting would not outlast another wave's turn.
            if (waves_keep_step && !at_meeting) {
                return from.switch_to(scheduler);
            }
            take_next_access();
        } else if (at_meeting) {
            hold_meeting();
        } else {
            return from.switch_to(scheduler);
        }
    }
    lane = is_reversed ? 63 - __builtin_clzll(runnable) : __builtin_ctzll(runnable);
    runnable ^= uint64_t(1) << lane;
    threadIdx = wave[lane].index;
    if (&from != &wave[lane].context) {
        from.switch_to(wave[lane].context);
    }
}

inline void wait_among(uint64_t & lanes) {
    if (!wave) {
        fail("a device function was called outside a kernel");
    }
    lanes |= uint64_t(1) << lane;
    hand_over(wave[lane].context);
}

Meeting & meet(const void * offer, size_t bytes, int line) {
    if (wave) {
        std::copy_n(static_cast<const unsigned char *>(offer), bytes, gathering->offers[lane]);
        wave[lane].line = line;
    }
    wait_among(at_meeting);
    return *held;
}

uint64_t read_lane(uint64_t offer, int from, int line) {
    if (wave) {
        memcpy(gathering->offers[lane], &offer, sizeof(offer));
        wave[lane].line = line;
    }
    wait_among(at_meeting);
    if (unsigned(from) >= wave_size || !(held->lanes >> from & 1)) {
        return ~uint64_t(0);
    }
    memcpy(&offer, held->offers[from], sizeof(offer));
    return offer;
}

// A GPU only counts who comes to a barrier. Waves may so meet on different lines, and some may end early. But where
// both happen in one block, some have skipped a barrier, and the later ones hold nothing together.
inline Votes meet_block(bool vote, int line) {
    Fibre & own = wave[lane];
    own.unseen_after = own.waited_at, own.unseen_until = shared_stores;
    votes_cast.yes += vote;
    if (!votes_cast.all++) {
        barrier_line = line;
    }
    has_barriers_apart |= line != barrier_line;
    wait_among(at_barrier);
    if (has_barriers_apart && !met_apart) {
        met_apart = votes_counted.all;
    } else if (votes_counted.all < met_apart) {
        observer->barriers_pair_wrongly();
    }
    return votes_counted;
}

void wait_for_stores() {
    if (wave) {
        wave[lane].waited_at = shared_stores;
    }
}

Votes wait_for_block(bool vote, int line) {
    wait_for_stores();
    return meet_block(vote, line);
}

void wait_at_bare_barrier(int line) {
    // On the GPUs whose waves have 64 lanes, the compiler puts a wait before each barrier.
    wave_size == 64 ? wait_for_block(false, line) : meet_block(false, line);
}

void misuses_registers(const char * how) { observer->registers_are_misused(how); }

void begin_atomic() { is_atomic = true; }
void end_atomic() { is_atomic = false; }

inline void take_into_block(Region region) {
    memset(region.data, poison, region.bytes);
    block_regions.push_back(region);
    observer->block_uses(region);
}

bool declare_shared(const volatile void * data, size_t bytes) {
    const Region region{static_cast<char *>(const_cast<void *>(data)), bytes};
    if (!wave) {
        lasting_regions().push_back(region);
    } else if (std::none_of(block_regions.begin(), block_regions.end(), [&](Region known) { return known.data == data; })) {
        take_into_block(region);
        if ((block_shared_bytes += bytes) > max_shared_bytes) {
            observer->kernel_cannot_start("the block has more shared memory than a GPU gives");
        }
    }
    return true;
}

void keep_to_bound(long long threads) {
    if (blockDim.x * blockDim.y * blockDim.z > threads) {
        observer->kernel_cannot_start("the block has more threads than the kernel's __launch_bounds__ allow");
    }
}

inline void run_threads() {
    for (;;) {
        thread_body(thread_arguments);
        hand_over(wave[lane].context);
    }
}

// The lanes of a wave that is not running.
struct Waiting { uint64_t at_store, at_load, at_barrier; };

// Runs each wave once, from the barrier if it `is_released`. True if one has stopped short of the next.
inline bool take_turns(Waiting * waiting, int waves, bool is_released) {
    bool has_more = false;
    for (int step = 0; step < waves; ++step) {
        const int number = is_reversed ? waves - 1 - step : step;
        Waiting & own = waiting[number];
        at_store = own.at_store, at_load = own.at_load, at_barrier = own.at_barrier;
        if (is_released) {
            std::swap(runnable, at_barrier);
        } else {
            take_next_access();
        }
        if (runnable) {
            wave = fibres + number * wave_size;
            ++sync_time;
            hand_over(scheduler);
        }
        own = {at_store, at_load, at_barrier};
        has_more |= at_store || at_load;
    }
    return has_more;
}

inline void run_block(int threads, size_t shared_bytes) {
    observer->block_starts();
    block_regions.clear();
    has_barriers_apart = met_apart = 0;
    block_shared_bytes = shared_bytes;
    if (shared_bytes) {
        take_into_block({static_cast<char *>(dynamic_shared), shared_bytes});
    }
    std::for_each(lasting_regions().begin(), lasting_regions().end(), take_into_block);

    const int waves = (threads + wave_size - 1) / wave_size;
    Waiting waiting[max_threads / wave_size];
    for (int number = 0; number < waves; ++number) {
        waiting[number] = {0, 0, ~uint64_t(0) >> (64 - std::min(wave_size, threads - number * wave_size))};
    }
    do {
        votes_counted = votes_cast;
        votes_cast = {};
        barrier_time = ++sync_time;
        for (bool is_released = true; take_turns(waiting, waves, is_released); is_released = false) {
        }
    } while (votes_cast.all);
    wave = nullptr;
    observer->block_ends();
}

inline bool is_allowed(const Launch & launch) {
    const dim3 grid = launch.grid, block = launch.block;
    const uint64_t threads = uint64_t(block.x) * block.y * block.z;
    const bool is_empty = !threads || !grid.x || !grid.y || !grid.z;
    return !is_empty && threads <= max_threads && launch.shared_bytes <= max_shared_bytes &&
        uint64_t(grid.x) * block.x <= UINT32_MAX && std::max(grid.y, grid.z) <= max_grid_height;
}

void run_grid(const Launch & launch, void (*thread)(const void *), const void * arguments) {
    if (wave) {
        lack("launches from inside a kernel");
    }
    if (is_dry) {
        dry_launches.push_back(launch);
        is_launching = true;
        thread(arguments);
        is_launching = false;
        return;
    }
    if (!is_allowed(launch)) {
        launch_was_refused = true;
        return observer->launch_is_refused();
    }
    const dim3 grid = gridDim = launch.grid, block = blockDim = launch.block;
    const unsigned threads = block.x * block.y * block.z;
    for (unsigned number = 0; number < threads; ++number) {
        fibres[number].index = {number % block.x, number / block.x % block.y, number / block.x / block.y};
        if (!fibres[number].has_stack) {
            fibres[number].give_stack(number, run_threads);
        }
    }
    thread_body = thread;
    thread_arguments = arguments;
    if (posix_memalign(&dynamic_shared, 256, launch.shared_bytes)) {
        fail("no room for shared memory");
    }
    observer->launch_starts(reinterpret_cast<const void *>(thread));
    const uint64_t blocks = uint64_t(grid.x) * grid.y * grid.z;
    for (uint64_t step = 0; step < blocks; ++step) {
        const uint64_t number = is_reversed ? blocks - 1 - step : step;
        blockIdx = {unsigned(number % grid.x), unsigned(number / grid.x % grid.y), unsigned(number / grid.x / grid.y)};
        run_block(threads, launch.shared_bytes);
    }
    free(dynamic_shared);
}

} // namespace emulator
