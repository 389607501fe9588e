// Finds races on shared memory, and keeps a wave's lanes in step where a kernel counts on that.
//
// Shared memory is poisoned for AddressSanitizer, so that each access to it calls in here. That is slow, so it is done
// for a launch's first blocks, and for the rest only if lanes were seen to hand each other data without waiting.
#pragma once

#include <sanitizer/asan_interface.h>

#include <climits>
#include <unordered_set>

#include <patchforge/emulator/scheduler.h>

#include "findings.h"

namespace emulator {

class SharedWatch : public Observer {
public:
    // Counts up as long as no block hangs.
    volatile uint64_t blocks_started = 0;
    // Without it, lanes that count on lockstep are only told of.
    bool imitates_lockstep = true;

    void launch_starts(const void * site) override {
        site_ = site;
        // A kernel of one wave is the likeliest to count on lockstep, and may crash before its case can be repeated.
        const bool is_one_wave = blockDim.x * blockDim.y * blockDim.z <= wave_size;
        blocks_to_record_ = waves_keep_step ? 0 : records_all_ || is_one_wave ? INT_MAX : recorded_blocks;
        needs_lockstep_ = waves_keep_step || lockstep_sites_.count(site);
    }

    void launch_is_refused() override {
        tell_finding("launch", "a GPU refuses this launch's grid, block or shared memory");
    }

    void kernel_cannot_start(const char * cause) override {
        tell_finding("launch", cause);
        _exit(1);
    }

    void registers_are_misused(const char * how) override {
        if (is_news(how)) {
            tell_finding("constraint", how);
        }
    }

    void case_starts() {
        lockstep_sites_.clear();
        records_all_ = has_skipped_blocks_ = has_raced_ = waves_keep_step = false;
    }

    // Until the next case.
    void record_every_block() { records_all_ = true; }

    bool has_raced() const { return has_raced_; }
    bool has_skipped_blocks() const { return has_skipped_blocks_; }
    size_t launches_in_lockstep() const { return lockstep_sites_.size(); }

    void block_starts() override {
        blocks_started = blocks_started + 1;
        was_touched_ = false;
        stores_before_the_block_ = shared_stores;
    }

    void block_uses(Region region) override {
        if (blocks_to_record_ || needs_lockstep_) {
            const size_t first = watched_.empty() ? 0 : watched_.back().first_cell + watched_.back().region.bytes;
            watched_.push_back({region, first});
            cells_.resize(std::max(cells_.size(), first + region.bytes));
            __asan_poison_memory_region(region.data, region.bytes);
        } else if (region.bytes) {
            has_skipped_blocks_ = true;
        }
    }

    void block_ends() override {
        for (const Watched & item : watched_) {
            __asan_unpoison_memory_region(item.region.data, item.region.bytes);
        }
        watched_.clear();
        blocks_to_record_ -= was_touched_;
    }

    void lanes_meet_apart() override {
        if (is_news(this)) {
            tell_finding("divergence", "the lanes of a wave wait for each other on different lines");
        }
    }

    void barriers_pair_wrongly() override {
        if (is_news(site_, this)) {
            tell_finding("barrier", "some waves skipped an earlier barrier, and have ended before this one");
        }
    }

    bool holds(const char * data) const {
        return std::any_of(watched_.begin(), watched_.end(), [&](const Watched & item) { return size_t(data - item.region.data) < item.region.bytes; });
    }

    // False unless all of the access lies in watched memory.
    bool takes(const char * data, size_t bytes, bool is_store, const void * site) {
        for (const Watched & item : watched_) {
            const size_t offset = data - item.region.data, first = item.first_cell + offset;
            if (offset < item.region.bytes && bytes <= item.region.bytes - offset) {
                if (!is_atomic) {
                    if (imitates_lockstep) {
                        wait_among(is_store ? at_store : at_load);
                    }
                    if (blocks_to_record_) {
                        record(&cells_[first], bytes, is_store, site);
                    }
                }
                return true;
            }
        }
        return false;
    }

private:
    static constexpr int recorded_blocks = 2;
    static constexpr int several = -1;

    struct Access { uint64_t time; const void * site; int thread; uint64_t number; };

    // One byte's history. Waves take turns, so if any other wave has read it since the barrier, the first reader did.
    struct Cell { Access store, first_load, last_load; };

    struct Watched { Region region; size_t first_cell; };

    void record(Cell * cells, size_t bytes, bool is_store, const void * site) {
        const Access now{sync_time, site, int(wave - fibres) + lane, shared_stores += is_store};
        was_touched_ = true;
        for (Cell * cell = cells; cell < cells + bytes; ++cell) {
            // Two stores are let be: kernels often write one value from many threads.
            if (is_store) {
                compare(cell->first_load, now, "writes shared memory that", "reads");
                compare(cell->last_load, now, "writes shared memory that", "reads");
                cell->store = now;
                continue;
            }
            compare(cell->store, now, "reads shared memory that", "writes");
            if (may_be_under_way(cell->store) && cell->store.thread / wave_size != now.thread / wave_size && is_news(now.site, cell->store.site)) {
                tell_finding("race", "reads shared memory that another wave writes, with no fence before the barrier", cell->store.site);
            }
            if (cell->first_load.time < barrier_time) {
                cell->first_load = now;
            }
            const bool is_alone = cell->last_load.time != sync_time || cell->last_load.thread == now.thread;
            cell->last_load = {sync_time, site, is_alone ? now.thread : several, now.number};
        }
    }

    bool may_be_under_way(const Access & store) const {
        const Fibre & writer = fibres[store.thread];
        return store.number > std::max(writer.unseen_after, stores_before_the_block_) && store.number <= writer.unseen_until;
    }

    void compare(const Access & earlier, const Access & now, const char * does, const char * other_does) {
        if (earlier.time < barrier_time || earlier.thread == now.thread) {
            return;
        }
        if (earlier.thread != several && earlier.thread / wave_size != now.thread / wave_size) {
            has_raced_ = true;
            if (is_news(now.site, earlier.site)) {
                tell_finding("race", std::string(does) + " another wave " + other_does + ", with no barrier between", earlier.site);
            }
        } else if (earlier.time == sync_time && !needs_lockstep_) {
            needs_lockstep_ = imitates_lockstep;
            if (imitates_lockstep) {
                lockstep_sites_.insert(site_);
            } else if (!is_news(site_)) {
                return;
            }
            tell_finding("lockstep", std::string(does) + " another lane " + other_does + ", with no sync between", earlier.site);
        }
    }

    std::vector<Watched> watched_;
    std::vector<Cell> cells_;
    std::unordered_set<const void *> lockstep_sites_;
    const void * site_ = nullptr;
    uint64_t stores_before_the_block_ = 0;
    int blocks_to_record_ = 0;
    bool was_touched_ = false, needs_lockstep_ = false, records_all_ = false, has_skipped_blocks_ = false, has_raced_ = false;
};

inline SharedWatch shared_watch;

} // namespace emulator
