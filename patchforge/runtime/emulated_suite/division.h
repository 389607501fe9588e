// A GPU divides an integer by zero without a trap, and kernels count on that where they never use the quotient.
// x86-64 traps, so the emulator steps over the instruction. Otherwise the rest of the case would go untested.
#pragma once

#include <ucontext.h>

#include <cstdint>

namespace emulator {

// A kernel's next division is a bad one, and has been reported.
inline volatile bool expects_bad_division;

#ifdef __x86_64__

// Of `div` or `idiv` on 32 or 64 bits, which is all that unoptimized C++ uses. 0 for any other instruction.
inline int length_of_division(const uint8_t * code) {
    const int prefix = (code[0] & 0xf0) == 0x40;
    if (code[prefix] != 0xf7) {
        return 0;
    }
    const int mode = code[prefix + 1] >> 6, operand = code[prefix + 1] & 7;
    const int index = mode != 3 && operand == 4;
    const int base = index ? code[prefix + 2] & 7 : operand;
    return prefix + 2 + index + (mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0);
}

// The quotient and the remainder become poison.
inline bool steps_over_division(ucontext_t & context) {
    auto & registers = context.uc_mcontext.gregs;
    const int length = length_of_division(reinterpret_cast<const uint8_t *>(registers[REG_RIP]));
    if (!expects_bad_division || !length) {
        return false;
    }
    expects_bad_division = false;
    registers[REG_RIP] += length;
    registers[REG_RAX] = registers[REG_RDX] = -1;
    return true;
}

#else

inline bool steps_over_division(ucontext_t &) { return false; }

#endif

} // namespace emulator
