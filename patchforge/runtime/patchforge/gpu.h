// The host calls that HIP and CUDA share. GPU(Name) is hipName or cudaName.
#pragma once

namespace harness {

using Stream = GPU(Stream_t);

inline void require(GPU(Error_t) status) {
    if (status == GPU(ErrorNoDevice) || status == GPU(ErrorInvalidDevice) || status == GPU(ErrorInsufficientDriver)) {
        fail((std::string("no usable GPU: ") + GPU(GetErrorString)(status)).c_str());
    }
    if (status != GPU(Success)) {
        fail(GPU(GetErrorString)(status));
    }
}

inline void * device_allocate(size_t bytes) {
    void * data = nullptr;
    require(GPU(Malloc)(&data, bytes ? bytes : 1));
    return data;
}

inline void device_free(void * data) { require(GPU(Free)(data)); }

inline void device_copy(void * to, const void * from, size_t bytes) {
    if (bytes) {
        require(GPU(Memcpy)(to, from, bytes, GPU(MemcpyDefault)));
    }
}

inline void device_synchronize() {
    require(GPU(GetLastError)());
    require(GPU(DeviceSynchronize)());
}

} // namespace harness
