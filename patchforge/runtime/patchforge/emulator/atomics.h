// Atomic operations and fences. Each operation returns what was there before.
#pragma once

#include "basics.h"

#define EMULATOR_DEVICE_ATOMIC(name, after)                                                             \
    template <typename T>                                                                               \
    EMULATOR_INLINE T name(T * place, emulator::Same<T> value) {                                        \
        return emulator::change_atomically(place, [=]([[maybe_unused]] T before) { return T(after); }); \
    }

#define EMULATOR_ATOMIC(name, after)    \
    EMULATOR_DEVICE_ATOMIC(name, after) \
    template <typename T>               \
    EMULATOR_INLINE T name##_system(T * place, emulator::Same<T> value) { return name(place, value); }

EMULATOR_ATOMIC(atomicSub, std::is_integral_v<T> ? T(uint64_t(before) - uint64_t(value)) : before - value)
EMULATOR_ATOMIC(atomicExch, value)
EMULATOR_ATOMIC(atomicMin, min(before, value))
EMULATOR_ATOMIC(atomicMax, max(before, value))
EMULATOR_ATOMIC(atomicAnd, before & value)
EMULATOR_ATOMIC(atomicOr, before | value)
EMULATOR_ATOMIC(atomicXor, before ^ value)
EMULATOR_DEVICE_ATOMIC(atomicInc, before >= value ? 0 : before + 1)
EMULATOR_DEVICE_ATOMIC(atomicDec, before == 0 || before > value ? value : before - 1)

template <typename T>
EMULATOR_INLINE T atomicAdd_system(T * total, emulator::Same<T> amount) { return atomicAdd(total, amount); }

template <typename T>
EMULATOR_INLINE T unsafeAtomicAdd(T * total, emulator::Same<T> amount) { return atomicAdd(total, amount); }

// It compares bits, so that a float's NaN matches itself.
template <typename T>
EMULATOR_INLINE T atomicCAS(T * place, emulator::Same<T> expected, emulator::Same<T> value) {
    return emulator::change_atomically(place, [=](T before) { return memcmp(&before, &expected, sizeof(T)) ? before : value; });
}

template <typename T>
EMULATOR_INLINE T atomicCAS_system(T * place, emulator::Same<T> expected, emulator::Same<T> value) { return atomicCAS(place, expected, value); }

// One thread runs at a time, so every write is seen at once.
EMULATOR_INLINE void __threadfence() { emulator::wait_for_stores(); }
EMULATOR_INLINE void __threadfence_block() { emulator::wait_for_stores(); }
EMULATOR_INLINE void __threadfence_system() { emulator::wait_for_stores(); }
