// Part of timing.h: device timers around graph replays.
#pragma once

namespace harness {

__global__ void fill_kernel(uint32_t * words, size_t count, uint32_t keep, uint32_t set) {
    for (size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x; index < count; index += size_t(gridDim.x) * blockDim.x) {
        words[index] = (scrambled(index) & keep) | set;
    }
}

__global__ void read_kernel(const uint4 * __restrict__ data, size_t count, uint32_t * sink) {
    uint32_t sum = 0;
#pragma unroll 4
    for (size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x; index < count; index += size_t(gridDim.x) * blockDim.x) {
        const uint4 value = data[index];
        sum ^= value.x ^ value.y ^ value.z ^ value.w;
    }
    if (sum == 0x12345678) { // Keeps the loads alive.
        *sink = sum;
    }
}

inline void fill(void * data, size_t bytes, uint32_t keep, uint32_t set) {
    fill_kernel<<<4096, 256>>>(static_cast<uint32_t *>(data), bytes / 4, keep, set);
    device_synchronize();
}

class Stopwatch {
public:
    // Twice the largest last-level cache of any GPU so far.
    static constexpr size_t eviction_bytes = size_t(512) << 20;

    Stopwatch() : eviction_(eviction_bytes), sink_(1) {
        require(GPU(StreamCreate)(&stream_));
        require(GPU(EventCreate)(&start_));
        require(GPU(EventCreate)(&stop_));
        fill(eviction_.get(), eviction_bytes);
        // This also brings the clocks up.
        const Timing reads = time([&](Stream, int) { evict(); });
        read_gb_per_s_ = eviction_bytes / *std::min_element(reads.us.begin(), reads.us.end()) / 1e3;
    }

    // Times launch(stream, n) for n = 0, 1, ... The launches replay from a graph, so that the host adds
    // no gaps, and the caches are emptied before each replay.
    template <typename Launch>
    Timing time(const Launch & launch) {
        constexpr double replay_us = 4000;
        constexpr int replays = 5;
        launch(stream_, 0);
        const int launches = int(std::clamp(replay_us / elapsed_us([&] { launch(stream_, 1); }), 2.0, 200.0));
        GPU(Graph_t) graph;
        GPU(GraphExec_t) executable;
        require(GPU(StreamBeginCapture)(stream_, GPU(StreamCaptureModeGlobal)));
        for (int index = 0; index < launches; ++index) {
            launch(stream_, index);
        }
        require(GPU(StreamEndCapture)(stream_, &graph));
        require(GPU(GraphInstantiateWithFlags)(&executable, graph, 0));
        require(GPU(GraphLaunch)(executable, stream_));
        Timing timing;
        for (int replay = 0; replay < replays; ++replay) {
            evict();
            timing.us.push_back(elapsed_us([&] { require(GPU(GraphLaunch)(executable, stream_)); }) / launches);
        }
        require(GPU(GraphExecDestroy)(executable));
        require(GPU(GraphDestroy)(graph));
        return timing;
    }

    double read_gb_per_s() const { return read_gb_per_s_; }

private:
    void evict() {
        read_kernel<<<8192, 256, 0, stream_>>>(reinterpret_cast<const uint4 *>(eviction_.get()), eviction_bytes / 16, sink_.get());
    }

    template <typename Work>
    double elapsed_us(const Work & work) {
        float ms = 0;
        require(GPU(EventRecord)(start_, stream_));
        work();
        require(GPU(EventRecord)(stop_, stream_));
        device_synchronize();
        require(GPU(EventElapsedTime)(&ms, start_, stop_));
        return 1e3 * ms;
    }

    Buffer<uint8_t> eviction_;
    Buffer<uint32_t> sink_;
    Stream stream_;
    GPU(Event_t) start_, stop_;
    double read_gb_per_s_ = 0;
};

} // namespace harness
