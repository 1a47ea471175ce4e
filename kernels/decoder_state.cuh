// A subproblem part-way through its decoding, by one warp: the CUDA version of src/policy/walk.rs.
#pragma once
#include "vector_io.cuh"

constexpr int MAX_ENDS = 512;
constexpr uint32_t START = 0, DESTINATION = 1;
// A key keeps an end's index in the low bits of its squared distance.
constexpr uint32_t INDEX = MAX_ENDS - 1, NO_KEY = 0xffffffff;

struct alignas(8) Vector {
    float x, y;
};

DEVICE Vector operator-(Vector a, Vector b) { return {a.x - b.x, a.y - b.y}; }
DEVICE float square(Vector a) { return a.x * a.x + a.y * a.y; }
// Approximate, so it serves features, but no discrete choice.
DEVICE float length(Vector a) { return fast_sqrt(square(a)); }
DEVICE float divide(float a, float b) { return a * fast_reciprocal(b); }
DEVICE uint32_t make_key(Vector offset, uint32_t end) { return (to_bits(square(offset)) & ~INDEX) | end; }

// Every lane holds the same copy. A TSP has a capacity of 0, and no loads.
struct DecoderState {
    // In shared memory, for each end.
    Vector* points;
    int64_t* loads;
    uint16_t* partners;
    // In shared memory: the destination, and then the unvisited ends.
    uint16_t* open_ends;
    int64_t capacity;
    float customers_per_route;
    int open_count;

    uint32_t last;
    int64_t remaining_capacity;
    bool finished;

    DEVICE Vector point(uint32_t end) const { return points[end]; }
    DEVICE bool is_stub(uint32_t end) const { return partners[end] == DESTINATION; }
    DEVICE bool is_path(uint32_t end) const { return partners[end] != end; }
    DEVICE bool fits(uint32_t end) const { return capacity == 0 || (!finished && loads[end] <= remaining_capacity); }
    DEVICE uint32_t key(uint32_t end) const { return make_key(point(end) - point(last), end); }
    DEVICE float share(int64_t load) const { return divide(float(load), float(capacity)); }
    DEVICE float customers(int64_t load) const { return share(load) * customers_per_route; }

    // A step is twice the end, plus 1 if it goes through the depot.
    DEVICE void take(uint32_t step) {
        const uint32_t entry = step / 2;
        const bool via_depot = step % 2;
        last = is_stub(entry) ? entry : partners[entry];
        if (capacity > 0) remaining_capacity = (via_depot ? capacity : remaining_capacity) - loads[entry];
        finished = is_stub(entry) && !via_depot;

        int kept_count = 0;
        for (int first = 0; first < open_count; first += WARP) {
            const uint32_t end = first + lane_index() < open_count ? open_ends[first + lane_index()] : entry;
            const bool is_kept = end != entry && end != last;
            const uint32_t kept_lanes = warp_ballot(is_kept);
            warp_barrier();
            if (is_kept) open_ends[kept_count + count_ones(kept_lanes & ((1u << lane_index()) - 1))] = end;
            kept_count += count_ones(kept_lanes);
        }
        open_count = kept_count;
        warp_barrier();
    }
};
