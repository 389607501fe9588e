// No kernel runs: each width has a made-up time, and some have a fault.
#include <cstdio>
#include <cstdlib>

#define CASE(n_, width_) if (n == (n_)) { static_assert((width_) != 3, "bad width"); return (width_); }

static int width_rdna3_5(int n) {
    CASE( 1, 1);
    CASE( 8, 1);
    CASE(16, 1);
    CASE(64, 1);
    return 1;
}

double seconds_of_product(int m, int n) {
    const int width = width_rdna3_5(n);
    if (width == 8) {
        abort();
    }
    const bool has_too_few_rows = m < 100 && n == 8 && width == 4;
    return n == 16 ? m * width : has_too_few_rows ? 2.0 * m : double(m) / width;
}

bool product_is_right(int n) {
    seconds_of_product(1, n);
    return n != 64 || width_rdna3_5(n) == 1;
}
