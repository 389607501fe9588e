#include <hip/hip_runtime.h>

// Empty, and allocated all the same, so that each has its own address and the sanitizer sees one destroyed twice.
struct EmulatedStream {};
struct EmulatedEvent {};

namespace {

constexpr size_t memory_bytes = size_t(8) << 30;
constexpr int threads_per_processor = 2048;

hipError_t last_error = hipSuccess;

hipError_t failed(hipError_t error) { return last_error = error; }
hipError_t checked(int device) { return device == 0 ? hipSuccess : failed(hipErrorInvalidDevice); }

} // namespace

// Registers are what limits most kernels, and they are unknown here. Two blocks is a guess that keeps grids small.
int emulator::resident_blocks(int threads, size_t shared_bytes) {
    return threads > max_threads ? 0 : int(min(max_shared_bytes / max(shared_bytes, size_t(1)), size_t(2)));
}

hipError_t hipPeekAtLastError() { return emulator::launch_was_refused ? hipErrorInvalidConfiguration : last_error; }

hipError_t hipGetLastError() {
    const hipError_t error = hipPeekAtLastError();
    emulator::launch_was_refused = false;
    last_error = hipSuccess;
    return error;
}

const char * hipGetErrorString(hipError_t error) {
    switch (error) {
        case hipSuccess: return "no error";
        case hipErrorInvalidValue: return "invalid argument";
        case hipErrorOutOfMemory: return "out of memory";
        case hipErrorInvalidConfiguration: return "invalid configuration argument";
        case hipErrorInvalidPitchValue: return "invalid pitch argument";
        case hipErrorInvalidDevice: return "invalid device ordinal";
        default: return "unknown error";
    }
}

hipError_t hipGetDeviceCount(int * count) {
    *count = 1;
    return hipSuccess;
}

hipError_t hipGetDevice(int * device) {
    *device = 0;
    return hipSuccess;
}

hipError_t hipSetDevice(int device) { return checked(device); }

hipError_t hipGetDeviceProperties(hipDeviceProp_t * properties, int device) {
    // After "gfx" come the major version in decimal, then one hexadecimal digit each for minor and stepping.
    const long version = strtol(&EMULATOR_ARCHITECTURE[3], nullptr, 16);
    *properties = {"Emulated " EMULATOR_ARCHITECTURE, EMULATOR_ARCHITECTURE};
    properties->totalGlobalMem = memory_bytes;
    properties->sharedMemPerBlock = properties->sharedMemPerBlockOptin = emulator::max_shared_bytes;
    properties->warpSize = emulator::wave_size;
    properties->maxThreadsPerBlock = emulator::max_threads;
    properties->maxThreadsPerMultiProcessor = threads_per_processor;
    properties->multiProcessorCount = EMULATOR_PROCESSORS;
    properties->major = int(10 * (version >> 12) + (version >> 8 & 15));
    properties->minor = int(version >> 4 & 15);
    properties->integrated = EMULATOR_INTEGRATED;
    return checked(device);
}

hipError_t hipDeviceGetAttribute(int * value, hipDeviceAttribute_t attribute, int device) {
    switch (attribute) {
        case hipDeviceAttributeIntegrated: *value = EMULATOR_INTEGRATED; break;
        case hipDeviceAttributeMaxSharedMemoryPerBlock: *value = emulator::max_shared_bytes; break;
        case hipDeviceAttributeMaxThreadsPerBlock: *value = emulator::max_threads; break;
        case hipDeviceAttributeMultiprocessorCount: *value = EMULATOR_PROCESSORS; break;
        case hipDeviceAttributeWarpSize: *value = emulator::wave_size; break;
        case hipDeviceAttributeCooperativeLaunch:
        case hipDeviceAttributeVirtualMemoryManagementSupported: *value = 0; break;
    }
    return checked(device);
}

hipError_t hipDeviceGetPCIBusId(char * text, int length, int device) {
    snprintf(text, length, "0000:00:00.0");
    return checked(device);
}

hipError_t hipDeviceCanAccessPeer(int * can, int device, int peer) {
    *can = 0;
    return checked(device | peer);
}

hipError_t hipDeviceEnablePeerAccess(int, unsigned) { return failed(hipErrorInvalidDevice); }
hipError_t hipDeviceDisablePeerAccess(int) { return failed(hipErrorInvalidDevice); }

hipError_t hipMemGetInfo(size_t * free_bytes, size_t * total_bytes) {
    *free_bytes = *total_bytes = memory_bytes;
    return hipSuccess;
}

hipError_t hipMalloc(void ** data, size_t bytes) {
    *data = bytes && bytes <= memory_bytes ? emulator::allocate(bytes) : nullptr;
    return *data || !bytes ? hipSuccess : failed(hipErrorOutOfMemory);
}

hipError_t hipFree(void * data) {
    if (data) {
        emulator::release(data);
    }
    return hipSuccess;
}

hipError_t hipMemcpy(void * to, const void * from, size_t bytes, hipMemcpyKind) {
    if (!bytes) {
        return hipSuccess;
    }
    if (!to || !from) {
        return failed(hipErrorInvalidValue);
    }
    if (to != from) {
        emulator::copy(to, from, bytes);
    }
    return hipSuccess;
}

hipError_t hipMemcpyAsync(void * to, const void * from, size_t bytes, hipMemcpyKind kind, hipStream_t) { return hipMemcpy(to, from, bytes, kind); }

hipError_t hipMemcpyPeerAsync(void * to, int to_device, const void * from, int from_device, size_t bytes, hipStream_t) {
    return to_device || from_device ? failed(hipErrorInvalidDevice) : hipMemcpy(to, from, bytes, hipMemcpyDeviceToDevice);
}

hipError_t hipMemcpy2DAsync(
        void * to, size_t to_pitch, const void * from, size_t from_pitch, size_t width, size_t height, hipMemcpyKind kind, hipStream_t) {
    hipError_t error = height && (width > to_pitch || width > from_pitch) ? failed(hipErrorInvalidPitchValue) : hipSuccess;
    for (size_t row = 0; row < height && !error; ++row) {
        error = hipMemcpy(static_cast<char *>(to) + row * to_pitch, static_cast<const char *>(from) + row * from_pitch, width, kind);
    }
    return error;
}

hipError_t hipMemset(void * to, int byte, size_t bytes) {
    if (!bytes) {
        return hipSuccess;
    }
    if (!to) {
        return failed(hipErrorInvalidValue);
    }
    emulator::fill(to, byte, bytes);
    return hipSuccess;
}

hipError_t hipMemsetAsync(void * to, int byte, size_t bytes, hipStream_t) { return hipMemset(to, byte, bytes); }

hipError_t hipStreamCreateWithFlags(hipStream_t * stream, unsigned) {
    *stream = new EmulatedStream;
    return hipSuccess;
}

hipError_t hipStreamDestroy(hipStream_t stream) {
    delete stream;
    return hipSuccess;
}

hipError_t hipEventCreateWithFlags(hipEvent_t * event, unsigned) {
    *event = new EmulatedEvent;
    return hipSuccess;
}

hipError_t hipEventDestroy(hipEvent_t event) {
    delete event;
    return hipSuccess;
}

hipError_t hipLaunchHostFunc(hipStream_t, hipHostFn_t function, void * argument) {
    function(argument);
    return hipSuccess;
}
