#pragma once
#define __host__
#define __device__
#define __global__
#define hipLaunchKernelGGL(kernel, grid, block, shared, stream, ...) kernel(__VA_ARGS__)

extern "C" char * getenv(const char *) noexcept;
enum hipError_t { hipSuccess, hipErrorUnknown };
inline hipError_t hipGetDeviceCount(int * count) { *count = 1; return hipSuccess; }
inline hipError_t hipGetDevice(int * device) { *device = 0; return hipSuccess; }
inline hipError_t hipSetDevice(int) { return hipSuccess; }
inline hipError_t hipGetLastError() { return hipSuccess; }
inline hipError_t hipDeviceSynchronize() { return getenv("TOY_MUTE_GPU") ? hipErrorUnknown : hipSuccess; }
inline hipError_t hipMemcpyToSymbol(void * to, const void * from, unsigned long bytes) {
    __builtin_memcpy(to, from, bytes);
    return hipSuccess;
}
#define hipMemcpyFromSymbol hipMemcpyToSymbol
