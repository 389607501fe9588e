// AMD's instructions that move values between lanes without shared memory: DPP and permlane. A row has 16 lanes.
#pragma once

#include "lanes.h"

namespace emulator {

constexpr int no_lane = -1;

// The lane that this one reads.
EMULATOR_ROUTINE int dpp_source(int control) {
    const int row = lane & ~15, place = lane & 15, by = control & 15;
    if (control <= 0xff) {
        return (lane & ~3) | (control >> 2 * (lane & 3) & 3);
    }
    // GFX9 has the moves across rows, and later GPUs have row_share and row_xmask in their place.
    const bool is_gfx9 = wave_size == 64;
    switch (control & ~15) {
        case 0x100: if (by) return place + by < 16 ? lane + by : no_lane; break;
        case 0x110: if (by) return place >= by ? lane - by : no_lane; break;
        case 0x120: if (by) return row | ((place - by) & 15); break;
        case 0x150: if (!is_gfx9) return row | by; break;
        case 0x160: if (!is_gfx9) return row | (place ^ by); break;
    }
    switch (control) {
        case 0x140: return lane ^ 15;
        case 0x141: return lane ^ 7;
        case 0x130: if (is_gfx9) return lane < 63 ? lane + 1 : no_lane; break;
        case 0x134: if (is_gfx9) return (lane + 1) & 63; break;
        case 0x138: if (is_gfx9) return lane > 0 ? lane - 1 : no_lane; break;
        case 0x13c: if (is_gfx9) return (lane - 1) & 63; break;
        case 0x142: if (is_gfx9) return row ? row - 1 : no_lane; break;
        case 0x143: if (is_gfx9) return lane >= 32 ? 31 : no_lane; break;
    }
    fail("this GPU has no such DPP control");
}

// Without a source that is switched on, a lane keeps `old`, or with `gives_zero` gets 0.
template <typename T>
EMULATOR_INLINE T move_between_lanes(T old, T value, int from, bool gives_zero, bool reads_inactive, int line) {
    const Meeting & meeting = meet(&value, sizeof(value), line);
    if (from != no_lane && meeting.lanes >> from & 1) {
        return offer_of<T>(meeting, from);
    }
    if (from != no_lane && reads_inactive) {
        lack("reading a lane that is switched off");
    }
    return gives_zero ? T{} : old;
}

EMULATOR_INLINE int selected_in_row(int row, uint32_t low, uint32_t high) { return row | int((uint64_t(high) << 32 | low) >> 4 * (lane & 15) & 15); }

} // namespace emulator

// A bank is four neighbouring lanes of each row.
template <typename T>
EMULATOR_INLINE T __builtin_amdgcn_update_dpp(emulator::Same<T> old, T value, int control, int rows, int banks, bool gives_zero, int line = __builtin_LINE()) {
    const T moved = emulator::move_between_lanes(old, value, emulator::dpp_source(control), gives_zero, false, line);
    return rows >> emulator::lane / 16 & banks >> emulator::lane / 4 % 4 & 1 ? moved : old;
}

// What a lane holds that it does not write is undefined.
template <typename T>
EMULATOR_INLINE T __builtin_amdgcn_mov_dpp(T value, int control, int rows, int banks, bool gives_zero, int line = __builtin_LINE()) {
    T undefined;
    __builtin_memset(&undefined, emulator::poison, sizeof(T));
    return __builtin_amdgcn_update_dpp<T>(undefined, value, control, rows, banks, gives_zero, line);
}

template <typename T>
EMULATOR_INLINE T __builtin_amdgcn_mov_dpp8(T value, unsigned selectors, int line = __builtin_LINE()) {
    const int from = (emulator::lane & ~7) | (selectors >> 3 * (emulator::lane & 7) & 7);
    return emulator::move_between_lanes(value, value, from, true, false, line);
}

EMULATOR_INLINE unsigned __builtin_amdgcn_permlane16(
        unsigned old, unsigned value, unsigned low, unsigned high, bool reads_inactive, bool gives_zero, int line = __builtin_LINE()) {
    return emulator::move_between_lanes(old, value, emulator::selected_in_row(emulator::lane & ~15, low, high), gives_zero, reads_inactive, line);
}

EMULATOR_INLINE unsigned __builtin_amdgcn_permlanex16(
        unsigned old, unsigned value, unsigned low, unsigned high, bool reads_inactive, bool gives_zero, int line = __builtin_LINE()) {
    return emulator::move_between_lanes(old, value, emulator::selected_in_row((emulator::lane & ~15) ^ 16, low, high), gives_zero, reads_inactive, line);
}
