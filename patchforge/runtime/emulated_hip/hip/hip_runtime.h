// HIP's host API for one emulated device. Work is done when it is queued, so streams and events order nothing.
#pragma once

#include <assert.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include <patchforge/emulator/intrinsics.h>

#define HIP_VERSION_MAJOR 7
#define HIP_VERSION_MINOR 0
#define HIP_VERSION_PATCH 0
#define HIP_VERSION (HIP_VERSION_MAJOR * 10000000 + HIP_VERSION_MINOR * 100000 + HIP_VERSION_PATCH)

enum hipError_t {
    hipSuccess = 0,
    hipErrorInvalidValue = 1,
    hipErrorOutOfMemory = 2,
    hipErrorInvalidConfiguration = 9,
    hipErrorInvalidPitchValue = 12,
    hipErrorInvalidDeviceFunction = 98,
    hipErrorInvalidDevice = 101,
    hipErrorNotReady = 600,
    hipErrorPeerAccessAlreadyEnabled = 704,
    hipErrorPeerAccessNotEnabled = 705,
    hipErrorNotSupported = 801,
};

enum hipMemcpyKind { hipMemcpyHostToHost, hipMemcpyHostToDevice, hipMemcpyDeviceToHost, hipMemcpyDeviceToDevice, hipMemcpyDefault };
enum hipMemoryAdvise { hipMemAdviseSetCoarseGrain = 100 };
enum hipFuncAttribute { hipFuncAttributeMaxDynamicSharedMemorySize = 8 };
enum hipStreamCaptureMode { hipStreamCaptureModeGlobal, hipStreamCaptureModeThreadLocal, hipStreamCaptureModeRelaxed };
enum hipDataType { HIP_R_32F = 0, HIP_R_16F = 2, HIP_R_16BF = 14 };

enum hipDeviceAttribute_t {
    hipDeviceAttributeCooperativeLaunch,
    hipDeviceAttributeIntegrated,
    hipDeviceAttributeMaxSharedMemoryPerBlock,
    hipDeviceAttributeMaxThreadsPerBlock,
    hipDeviceAttributeMultiprocessorCount,
    hipDeviceAttributeVirtualMemoryManagementSupported,
    hipDeviceAttributeWarpSize,
};

constexpr unsigned hipStreamDefault = 0, hipStreamNonBlocking = 1;
constexpr unsigned hipEventDefault = 0, hipEventDisableTiming = 2;
constexpr unsigned hipHostMallocDefault = 0, hipHostMallocPortable = 1, hipHostMallocMapped = 2;
constexpr unsigned hipHostRegisterDefault = 0, hipHostRegisterPortable = 1, hipHostRegisterMapped = 2, hipHostRegisterReadOnly = 8;

using hipDevice_t = int;
using hipDeviceptr_t = void *;
using hipStream_t = struct EmulatedStream *;
using hipEvent_t = struct EmulatedEvent *;
using hipHostFn_t = void (*)(void *);

#define hipStreamPerThread (reinterpret_cast<hipStream_t>(2))

struct hipDeviceProp_t {
    char name[256], gcnArchName[256];
    size_t totalGlobalMem, sharedMemPerBlock, sharedMemPerBlockOptin;
    int warpSize, maxThreadsPerBlock, maxThreadsPerMultiProcessor, multiProcessorCount;
    int major, minor, integrated;
    int pciDomainID, pciBusID, pciDeviceID;
};

hipError_t hipGetLastError();
hipError_t hipPeekAtLastError();
const char * hipGetErrorString(hipError_t error);

hipError_t hipGetDeviceCount(int * count);
hipError_t hipGetDevice(int * device);
hipError_t hipSetDevice(int device);
hipError_t hipGetDeviceProperties(hipDeviceProp_t * properties, int device);
hipError_t hipDeviceGetAttribute(int * value, hipDeviceAttribute_t attribute, int device);
hipError_t hipDeviceGetPCIBusId(char * text, int length, int device);
hipError_t hipDeviceCanAccessPeer(int * can, int device, int peer);
hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags);
hipError_t hipDeviceDisablePeerAccess(int peer);

hipError_t hipMemGetInfo(size_t * free_bytes, size_t * total_bytes);
hipError_t hipMalloc(void ** data, size_t bytes);
hipError_t hipFree(void * data);
hipError_t hipMemcpy(void * to, const void * from, size_t bytes, hipMemcpyKind kind);
hipError_t hipMemcpyAsync(void * to, const void * from, size_t bytes, hipMemcpyKind kind, hipStream_t stream = nullptr);
hipError_t hipMemcpyPeerAsync(void * to, int to_device, const void * from, int from_device, size_t bytes, hipStream_t stream = nullptr);
hipError_t hipMemcpy2DAsync(
    void * to, size_t to_pitch, const void * from, size_t from_pitch, size_t width, size_t height, hipMemcpyKind kind, hipStream_t stream = nullptr);
hipError_t hipMemset(void * to, int byte, size_t bytes);
hipError_t hipMemsetAsync(void * to, int byte, size_t bytes, hipStream_t stream = nullptr);

// Host and device share one memory.
template <typename T>
hipError_t hipMalloc(T ** data, size_t bytes) { return hipMalloc((void **) data, bytes); }

template <typename T>
hipError_t hipMallocManaged(T ** data, size_t bytes, unsigned = 0) { return hipMalloc(data, bytes); }

template <typename T>
hipError_t hipHostMalloc(T ** data, size_t bytes, unsigned = hipHostMallocDefault) { return hipMalloc(data, bytes); }

template <typename T>
hipError_t hipHostGetDevicePointer(T ** on_device, void * on_host, unsigned) {
    *on_device = static_cast<T *>(on_host);
    return hipSuccess;
}

inline hipError_t hipHostFree(void * data) { return hipFree(data); }
inline hipError_t hipHostRegister(void *, size_t, unsigned) { return hipSuccess; }
inline hipError_t hipHostUnregister(void *) { return hipSuccess; }
inline hipError_t hipMemAdvise(const void *, size_t, hipMemoryAdvise, int) { return hipSuccess; }

hipError_t hipStreamCreateWithFlags(hipStream_t * stream, unsigned flags);
hipError_t hipStreamDestroy(hipStream_t stream);
hipError_t hipEventCreateWithFlags(hipEvent_t * event, unsigned flags);
hipError_t hipEventDestroy(hipEvent_t event);
hipError_t hipLaunchHostFunc(hipStream_t stream, hipHostFn_t function, void * argument);

inline hipError_t hipStreamCreate(hipStream_t * stream) { return hipStreamCreateWithFlags(stream, hipStreamDefault); }
inline hipError_t hipEventCreate(hipEvent_t * event) { return hipEventCreateWithFlags(event, hipEventDefault); }
inline hipError_t hipDeviceSynchronize() { return hipSuccess; }
inline hipError_t hipStreamSynchronize(hipStream_t) { return hipSuccess; }
inline hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t, unsigned = 0) { return hipSuccess; }
inline hipError_t hipEventRecord(hipEvent_t, hipStream_t = nullptr) { return hipSuccess; }
inline hipError_t hipEventSynchronize(hipEvent_t) { return hipSuccess; }
inline hipError_t hipStreamBeginCapture(hipStream_t, hipStreamCaptureMode) { emulator::lack("graphs"); }

namespace emulator {

int resident_blocks(int threads, size_t shared_bytes);

} // namespace emulator

template <typename Kernel>
hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int * blocks, Kernel, int threads, size_t shared_bytes) {
    *blocks = emulator::resident_blocks(threads, shared_bytes);
    return hipSuccess;
}

template <typename Kernel>
hipError_t hipFuncSetAttribute(Kernel, hipFuncAttribute, int) { return hipSuccess; }

template <typename Kernel>
hipError_t hipLaunchCooperativeKernel(Kernel, dim3, dim3, void **, unsigned, hipStream_t) { emulator::lack("cooperative launches"); }

#define HIP_KERNEL_NAME(...) __VA_ARGS__
#define hipLaunchKernelGGL(kernel, grid, block, shared_bytes, stream, ...) \
    emulator::launcher([&](auto &... arguments) { kernel(arguments...); }, emulator::Launch(grid, block, shared_bytes, stream))(__VA_ARGS__)
