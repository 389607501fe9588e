// Stacks to switch between, one for each thread of a block.
#pragma once

#include <sys/mman.h>

#include "device.h"

#if defined(__x86_64__) && !defined(EMULATOR_PORTABLE_SWITCH)

// swapcontext would make a system call each time.
extern "C" __attribute__((visibility("hidden"))) void emulator_swap_stacks(void ** saved, void * next);
asm(R"(
    .pushsection .text
    .hidden emulator_swap_stacks
    .globl emulator_swap_stacks
emulator_swap_stacks:
    .irp name, rbx, rbp, r12, r13, r14, r15
    pushq %\name
    .endr
    movq %rsp, (%rdi)
    movq %rsi, %rsp
    .irp name, r15, r14, r13, r12, rbp, rbx
    popq %\name
    .endr
    ret
    .popsection
)");

namespace emulator {

struct Context {
    void * stack_pointer;

    void prepare(char * stack, size_t bytes, void (*start)()) {
        // Six zeroed registers, the address to return to, and a zero that ends any backtrace.
        void ** frame = reinterpret_cast<void **>(stack + bytes) - 8;
        frame[6] = reinterpret_cast<void *>(start);
        stack_pointer = frame;
    }

    void switch_to(Context & next) { emulator_swap_stacks(&stack_pointer, next.stack_pointer); }
};

} // namespace emulator

#else

#include <ucontext.h>

namespace emulator {

struct Context {
    ucontext_t saved;

    void prepare(char * stack, size_t bytes, void (*start)()) {
        getcontext(&saved);
        saved.uc_stack.ss_sp = stack;
        saved.uc_stack.ss_size = bytes;
        makecontext(&saved, start, 0);
        // Or AddressSanitizer would forget the stack's guards at each switch.
        saved.uc_stack = {};
    }

    void switch_to(Context & next) { swapcontext(&saved, &next.saved); }
};

} // namespace emulator

#endif

namespace emulator {

struct Fibre {
    Context context;
    bool has_stack;
    uint3 index;
    // Of the meeting that it waits at.
    int line;
    // Counts of `shared_stores`: when it last waited for its own, and the span that its last barrier did not wait for.
    uint64_t waited_at, unseen_after, unseen_until;

    void give_stack(int number, void (*start)()) {
        constexpr size_t bytes = 1 << 20, guard_bytes = 64 << 10;
        void * stack = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (stack == MAP_FAILED) {
            fail("no memory for a thread's stack");
        }
        mprotect(stack, guard_bytes, PROT_NONE);
        // Tops at one offset would all compete for the same few lines of the cache.
        context.prepare(static_cast<char *>(stack), bytes - number * 1088 % 65536, start);
        has_stack = true;
    }
};

} // namespace emulator
