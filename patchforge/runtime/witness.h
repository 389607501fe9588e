// Goes above each file that holds a probe, be it C, C++, CUDA or HIP. It includes no C library header, since the file
// may yet define feature macros.
//
// A probe prints its number among the program's own output, so that it stands before the result of the test that
// reached it. A GPU's probe only sets a flag, which the next report prints.
#ifndef PATCHFORGE_WITNESS_H
#define PATCHFORGE_WITNESS_H

#define PATCHFORGE_PROBES 1000
// These say that a report was made, that the GPU's flags were read, and that dispatches are watched.
#define PATCHFORGE_REPORTED 0
#define PATCHFORGE_READ_THE_GPU 1
#define PATCHFORGE_WATCHED_SHADERS 2
// These stand at the start of a computation, and at each start and end of a benchmark's timing.
#define PATCHFORGE_COMPUTING 3
#define PATCHFORGE_CLOCK 4
#define PATCHFORGE_FIRST_PROBE 5
// A shader's probe is a specialization constant, with this plus its number as the id. glslc allows ids below 2047.
#define PATCHFORGE_FIRST_CONSTANT 1000
#define PATCHFORGE_SHADER_PROBES 65536

// The loader makes one of all the files' and libraries' copies.
#define PATCHFORGE_SHARED __attribute__((weak, visibility("default")))
#define PATCHFORGE_LOCAL static inline __attribute__((unused))

#ifdef __HIP__
#include <hip/hip_runtime_api.h>
#define PATCHFORGE_GPU(name) hip##name
#elif defined(__CUDACC__)
#define PATCHFORGE_GPU(name) cuda##name
#endif

// nvcc would warn of each probe outside a constexpr function, in each instance.
#ifdef __NVCC__
#pragma nv_diag_suppress 3060
#endif

struct patchforge_reader { void (*read)(void); struct patchforge_reader * next; };
struct patchforge_shader_probe { const void * pipeline; int probe; };

PATCHFORGE_SHARED volatile unsigned char patchforge_told[PATCHFORGE_PROBES];
PATCHFORGE_SHARED struct patchforge_reader * patchforge_readers;
PATCHFORGE_SHARED struct patchforge_shader_probe patchforge_shader_probes[PATCHFORGE_SHADER_PROBES];
PATCHFORGE_SHARED int patchforge_shader_probe_count;

PATCHFORGE_LOCAL void patchforge_tell(int probe) {
    if (!patchforge_told[probe]) {
        patchforge_told[probe] = 1;
        __builtin_printf("[patchforge-probe %d]", probe);
    }
}

// Each probe then prints again.
PATCHFORGE_LOCAL void patchforge_turn(int mark) {
    patchforge_tell(mark);
    for (int probe = 0; probe < PATCHFORGE_PROBES; ++probe) {
        patchforge_told[probe] = 0;
    }
}

PATCHFORGE_LOCAL void patchforge_report(int * scope) {
    (void) scope;
    for (struct patchforge_reader * reader = patchforge_readers; reader; reader = reader->next) {
        reader->read();
    }
    patchforge_turn(PATCHFORGE_REPORTED);
}

#define PATCHFORGE_REPORT_ON_LEAVING int patchforge_scope __attribute__((cleanup(patchforge_report), unused)) = 0

// SPIR-V has five words of header. Each instruction's first word holds its length and its opcode.
#define PATCHFORGE_EACH_INSTRUCTION(at) for (unsigned long at = 5; at + 3 < bytes/4 && words[at] >> 16; at += words[at] >> 16)

// A function that nothing calls is left out of a shader, but its constants are not.
PATCHFORGE_LOCAL int patchforge_branches_on(unsigned constant, const unsigned * words, unsigned long bytes) {
    const unsigned branch_conditional = 250;
    PATCHFORGE_EACH_INSTRUCTION(at) {
        if ((words[at] & 0xFFFF) == branch_conditional && words[at + 1] == constant) {
            return 1;
        }
    }
    return 0;
}

PATCHFORGE_LOCAL void patchforge_shader_made(const void * pipeline, const void * code, unsigned long bytes) {
    const unsigned decorate = (4u << 16) | 71u, specialization_id = 1;
    const unsigned * words = (const unsigned *) code;
    PATCHFORGE_EACH_INSTRUCTION(at) {
        const unsigned probe = words[at + 3] - PATCHFORGE_FIRST_CONSTANT;
        if (words[at] == decorate && words[at + 2] == specialization_id && probe < PATCHFORGE_PROBES &&
            patchforge_branches_on(words[at + 1], words, bytes)) {
            const int place = __atomic_fetch_add(&patchforge_shader_probe_count, 1, __ATOMIC_RELAXED);
            if (place < PATCHFORGE_SHADER_PROBES) {
                patchforge_shader_probes[place].probe    = (int) probe;
                patchforge_shader_probes[place].pipeline = pipeline;
            }
        }
    }
}

PATCHFORGE_LOCAL void patchforge_shader_dispatched(const void * pipeline) {
    if (patchforge_shader_probe_count > PATCHFORGE_SHADER_PROBES) {
        return;
    }
    patchforge_tell(PATCHFORGE_WATCHED_SHADERS);
    for (int place = 0; place < patchforge_shader_probe_count; ++place) {
        if (patchforge_shader_probes[place].pipeline == pipeline) {
            patchforge_tell(patchforge_shader_probes[place].probe);
        }
    }
}

#ifdef PATCHFORGE_GPU
extern "C++" {

template <typename, typename> struct patchforge_same       { static constexpr bool value = false; };
template <typename T>         struct patchforge_same<T, T> { static constexpr bool value = true;  };

// Each unit is a module of its own on the GPU, so each has its flags and their reader.
static __device__ unsigned char patchforge_flags[PATCHFORGE_PROBES];

static __host__ __device__ inline void patchforge_run(int probe) {
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
    patchforge_flags[probe] = 1;
#else
    patchforge_tell(probe);
#endif
}

static bool patchforge_read_flags(int device) {
    static const unsigned char none[PATCHFORGE_PROBES] = {};
    unsigned char flags[PATCHFORGE_PROBES];
    const auto ok = PATCHFORGE_GPU(Success);
    if (PATCHFORGE_GPU(SetDevice)(device) != ok || PATCHFORGE_GPU(DeviceSynchronize)() != ok ||
        PATCHFORGE_GPU(MemcpyFromSymbol)(flags, patchforge_flags, sizeof(flags)) != ok ||
        PATCHFORGE_GPU(MemcpyToSymbol)(patchforge_flags, none, sizeof(none)) != ok ||
        PATCHFORGE_GPU(DeviceSynchronize)() != ok) {
        return false;
    }
    for (int probe = 0; probe < PATCHFORGE_PROBES; ++probe) {
        if (flags[probe]) {
            patchforge_tell(probe);
        }
    }
    return true;
}

// A second GPU may be of an architecture that nothing was built for, so only the program's own must answer.
static void patchforge_read_gpus() {
    int count = 0, current = 0;
    if (PATCHFORGE_GPU(GetDeviceCount)(&count) == PATCHFORGE_GPU(Success) &&
        PATCHFORGE_GPU(GetDevice)(&current) == PATCHFORGE_GPU(Success)) {
        for (int device = 0; device < count; ++device) {
            if (patchforge_read_flags(device) && device == current) {
                patchforge_tell(PATCHFORGE_READ_THE_GPU);
            }
        }
        (void) PATCHFORGE_GPU(SetDevice)(current);
    }
    (void) PATCHFORGE_GPU(GetLastError)();
}

__attribute__((constructor)) static void patchforge_enlist() {
    static patchforge_reader reader;
    reader = {patchforge_read_gpus, patchforge_readers};
    patchforge_readers = &reader;
}

}
#else
#define patchforge_run patchforge_tell
#endif

#ifdef __cplusplus
#define PATCHFORGE_PROBE(probe) (__builtin_is_constant_evaluated() ? (void) 0 : patchforge_run(probe))
#else
#define PATCHFORGE_PROBE(probe) patchforge_run(probe)
#endif

#endif
