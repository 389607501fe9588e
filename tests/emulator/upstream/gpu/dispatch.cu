#include "api.h"

bool supports(Operation operation, int n) {
    return n <= 1024;
}

void compute(Operation operation, const int * host_x, int * host_y, int n) {
    int * x, * y;
    hipMalloc(&x, n * sizeof(int));
    hipMalloc(&y, n * sizeof(int));
    hipMemcpy(x, host_x, n * sizeof(int), hipMemcpyHostToDevice);
    switch (operation) {
        case OP_SCALE:
            scale(x, y, n);
            break;
        case OP_REVERSE:
            reverse(x, y, n);
            break;
        case OP_SUM:
            sum(x, y, n);
            break;
        case OP_SHIFT:
            shift(x, y, n);
            break;
    }
    hipMemcpy(host_y, y, n * sizeof(int), hipMemcpyDeviceToHost);
    hipFree(x);
    hipFree(y);
}
