// The emulated device as kernels see it: the language's keywords, a thread's place, and the ways to wait for others.
#pragma once

#include <cstddef>
#include <cstdint>

// On the host's side patchforge makes each kernel a declaration, and takes this word off it.
#ifdef EMULATOR_HOST_SIDE
#define __global__ __attribute__((unavailable("the emulator lacks kernels whose __global__ comes from a macro")))
#define __launch_bounds__(...)
#else
#define __global__
// On the device's side patchforge renames the bounds that the kernel's body checks. Others would pass unseen.
#define __launch_bounds__(...) __attribute__((unavailable("the emulator lacks __launch_bounds__ that the kernel's definition does not spell out")))
#endif
#define EMULATOR_SEE_BODY(...)
#define __device__
#define __host__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one after another, so one copy serves them all.
#define __shared__ static

struct uint3 { unsigned x, y, z; };

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 sizes) : x(sizes.x), y(sizes.y), z(sizes.z) {}
};

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace emulator {

constexpr int wave_size = EMULATOR_WAVE_SIZE;
constexpr int max_threads = 1024;
constexpr size_t max_shared_bytes = 64 << 10;
// What memory holds before it is written: NaN in every float format, and -1 as an integer.
constexpr unsigned char poison = 0xff;

// What the lanes of a wave hand each other. Read it before the next call into the emulator.
struct Meeting {
    alignas(64) unsigned char offers[wave_size][64];
    // A bit for each lane that took part.
    uint64_t lanes;
    // For work that is done once a wave, by whichever lane goes on first.
    bool has_result;
    alignas(64) unsigned char result[1024];
};

extern int lane;

// Offers up to 64 bytes, and returns once every lane that comes to this source line has.
Meeting & meet(const void * offer, size_t bytes, int line);
// The offer of one lane at such a meeting. It is poison if that lane took no part.
uint64_t read_lane(uint64_t offer, int from, int line);

struct Votes { int yes, all; };

Votes wait_for_block(bool vote, int line);
// The two halves of that. Without the first, other waves may not see this thread's latest stores to shared memory.
void wait_for_stores();
void wait_at_bare_barrier(int line);

// Of an `asm` statement whose constraints do not say what it does.
void misuses_registers(const char * how);

// An atomic operation's accesses stand between these two, and are no race.
void begin_atomic();
void end_atomic();

// Ends the program for something that a GPU does not allow.
[[noreturn]] void fail(const char * cause);
// Ends it for something that a GPU has and the emulator lacks.
[[noreturn]] void lack(const char * feature);

// Exactly as large as asked for, and poisoned. Null if there is no room.
void * allocate(size_t bytes);
void release(void * data);
void copy(void * to, const void * from, size_t bytes);
void fill(void * to, int byte, size_t bytes);

// patchforge respells launches and shared memory in terms of the rest.

extern void * dynamic_shared;

bool declare_shared(const volatile void * data, size_t bytes);
void keep_to_bound(long long threads);

#define EMULATOR_BOUND(...) { constexpr long long emulator_bound[] = {__VA_ARGS__}; emulator::keep_to_bound(emulator_bound[0]); }
// Expands its arguments and drops them, so that __COUNTER__ can tell which branch of an #if was taken.
#define EMULATOR_COUNT(...) EMULATOR_SEE_BODY(__VA_ARGS__)

#ifdef __clang__
__attribute__((error("this GPU lacks the builtin on this line"))) void absent_builtin();
#endif

struct Launch {
    dim3 grid, block;
    size_t shared_bytes;
    Launch(dim3 grid, dim3 block, size_t shared_bytes = 0, const void * = nullptr) : grid(grid), block(block), shared_bytes(shared_bytes) {}
};

// Set by a launch that a GPU would refuse, for the host to ask about.
extern bool launch_was_refused;

// In a dry run each kernel is a stand-in that only notes its name, and no memory is copied.
extern bool is_dry;

void run_grid(const Launch & launch, void (*thread)(const void *), const void * arguments);

// Called with a kernel's arguments, which are so evaluated once and not for each thread.
template <typename Kernel>
struct Launcher {
    Kernel kernel;
    Launch launch;

    template <typename... Arguments>
    void operator()(Arguments... arguments) const {
        const auto thread = [&] { kernel(arguments...); };
        run_grid(launch, [](const void * bound) { (*static_cast<const decltype(thread) *>(bound))(); }, &thread);
    }
};

template <typename Kernel>
Launcher<Kernel> launcher(Kernel kernel, const Launch & launch) { return {kernel, launch}; }

} // namespace emulator
