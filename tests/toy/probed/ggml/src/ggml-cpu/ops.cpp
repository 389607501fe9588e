#define ONE 1
#ifdef NEVER
#define TWO 2
#else
#define TWO (ONE + ONE)
#endif
static const int unused_table[] = {1, 2};

struct Counter {
    int total;
    Counter(int start) : total{start} {}
    int next() {
        return total + 1;
    }
    int back() {
        return total - 1;
    }
};

int add(int n) {
    if (n > 100)
        n = n % 100;
    else
        n = n + 0;
    if (n < 0) { n = -n; }
    switch (n) {
        case 0:
        case 77:
            break;
        default:
            break;
    }
    const auto rare = [&](int by) {
        return n * by;
    };
    do {
        n = n % 500;
    } while (n > 1000);
    const int more =
#ifdef NEVER
        3;
#else
        0;
#endif
    return n > 50 ? rare(2) : Counter(n).next() + more;
}

int scale(int n) {
#ifdef __NO_SUCH_CPU__
    n = n % 600;
#endif
    return n * TWO / 2;
}

int set_up() {
    return 7;
}
