// Dequantizes GROUPS groups: their codes, then their scales, from stdin to floats on stdout.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "reference.h"

int main(int, char ** argv) {
    const size_t groups = atoi(argv[1]);
    std::vector<uint8_t> bytes(17 * groups);
    if (fread(bytes.data(), 1, bytes.size(), stdin) != bytes.size()) {
        return 1;
    }
    for (size_t index = 0; index < 32 * groups; ++index) {
        const float value = float(dequantized(bytes.data(), bytes.data() + 16 * groups, index));
        fwrite(&value, sizeof(value), 1, stdout);
    }
}
