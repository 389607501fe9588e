// All is constant, so the compiler works the look-up out and leaves one of the two comments in its assembly.
#include "vecdotq.cuh"

__global__ void look_up_every_code() {
    constexpr int8_t doubled_e2m1[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    bool agrees = true;
#pragma unroll
    for (uint32_t first = 0; first < 16; ++first) {
        uint32_t codes = 0, low = 0, high = 0;
#pragma unroll
        for (uint32_t at = 0; at < 8; ++at) {
            const uint32_t code = (first + 3*at) % 16;
            codes |= code << 4*at;
            (at % 2 ? high : low) |= uint32_t(uint8_t(doubled_e2m1[code])) << at/2*8;
        }
        const int2 found = get_int_from_mxfp4(codes);
        agrees = agrees && uint32_t(found.x) == low && uint32_t(found.y) == high;
    }
    if (agrees) {
        asm volatile("; agrees_on_all_codes");
    } else {
        asm volatile("; disagrees");
    }
}
