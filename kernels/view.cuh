// Choosing the candidates and filling the network's inputs: the CUDA version of src/policy/local/mod.rs.
#pragma once
#include "loads.cuh"

constexpr int CANDIDATES = 12, UNIT_RANK = 8;
constexpr int SHAPE_FEATURES = 48, ALL_FEATURES = 64, SUMMARY_FEATURES = 44;

// In shared memory.
struct ViewScratch {
    uint32_t counts[SHAPE_FEATURES];
    uint32_t candidates[CANDIDATES];
};

// Writes the key of each open end, but the destination, to `keys`. Lane i returns the key of rank i, for the first
// CANDIDATES ranks. A lane reads only the keys that it wrote.
DEVICE uint32_t find_nearest_keys(const DecoderState& state, uint32_t* keys) {
    const int lane = lane_index();
    uint32_t lowest[2] = {NO_KEY, NO_KEY}, result = NO_KEY;
    for (int index = 1 + lane; index < state.open_count; index += WARP) insert(lowest, keys[index] = state.key(state.open_ends[index]));
    bool has_second = true;
    for (int rank = 0; rank < CANDIDATES; rank++) {
        const uint32_t key = warp_min(lowest[0]);
        if (lane == rank) result = key;
        if (key != lowest[0]) continue;
        lowest[0] = lowest[1], lowest[1] = NO_KEY, has_second = !has_second;
        // Only a lane that has won twice searches its keys again.
        for (int index = 1 + lane; has_second && index < state.open_count; index += WARP) insert(lowest, keys[index] > key ? keys[index] : NO_KEY);
    }
    return result;
}

// Counts the open ends by sector and ring, and finds the lowest key in each quadrant.
DEVICE void summarise(const DecoderState& state, Frame frame, float span, const uint32_t* keys, ViewScratch& scratch, F16* summary,
                      uint32_t (&required_keys)[6]) {
    constexpr int PATH_SECTORS = 32, TOTALS = 40;
    const int lane = lane_index();
    for (int i = lane; i < SHAPE_FEATURES; i += WARP) scratch.counts[i] = i == TOTALS ? state.open_count - 1 : 0;
    warp_barrier();
    for (int index = 1 + lane; index < state.open_count; index += WARP) {
        const uint32_t key = keys[index], end = key & INDEX;
        const Vector offset = frame.rotate(state.point(end) - frame.origin);
        const int quadrant = (offset.x < 0) + 2 * (offset.y < 0), sector = 2 * quadrant + (fabsf(offset.x) < fabsf(offset.y));
        const float units = from_bits(key & ~INDEX) * frame.scale * frame.scale;
        unroll<4>([&](int i) { required_keys[i] = lower(required_keys[i], i == quadrant ? key : NO_KEY); });
        atomic_add(&scratch.counts[4 * sector + (units > 2.25f) + (units > 9.0f) + (units > 36.0f)], 1);
        if (state.is_path(end)) atomic_add(&scratch.counts[PATH_SECTORS + sector], 1), atomic_add(&scratch.counts[TOTALS + 1], 1);
    }
    warp_barrier();
    for (int i = lane; i < (state.capacity > 0 ? SUMMARY_FEATURES : SHAPE_FEATURES); i += WARP) {
        const float count = approximate_log2(scratch.counts[i] + 1.0f) * 0.5f;
        put(summary + i, i == TOTALS + 2 ? compress(span) : i == TOTALS + 3 ? divide(4.0f, state.open_count) : count);
    }
    unroll<4>([&](int i) { required_keys[i] = warp_min(required_keys[i]); });
}

// Replaces the farthest keys that are not required by the required keys that no lane has. Returns the lane's key.
DEVICE uint32_t include_required_keys(uint32_t key, const uint32_t (&required_keys)[6]) {
    unroll<6>([&](int i) {
        if (required_keys[i] == NO_KEY || warp_ballot(key == required_keys[i])) return;
        bool stays = key == NO_KEY;
        unroll<6>([&](int other) { stays |= key == required_keys[other]; });
        if (~key == warp_min(stays ? NO_KEY : ~key)) key = required_keys[i];
    });
    return key;
}

// Writes the summary and the candidates' rows, `stride` values apart. Returns the number of candidates.
// Discrete choices use only correctly rounded operations, so that they are those of the CPU.
DEVICE int extract_features(const DecoderState& state, uint32_t* keys, ViewScratch& scratch, F16* summary, F16* rows, int stride) {
    const int lane = lane_index(), count = lower(state.open_count - 1, CANDIDATES);
    const bool has_loads = state.capacity > 0;
    LoadFeatures loads;
    if (has_loads) loads.gather(state);
    const Vector origin = state.point(state.last), to_goal = state.point(loads.goal) - origin;
    const float span = sqrtf(square(to_goal));

    uint32_t key = find_nearest_keys(state, keys);
    const bool can_be_unit = key != NO_KEY && lane >= lower(count, UNIT_RANK) - 1 && from_bits(key & ~INDEX) > 1e-30f;
    const uint32_t unit = warp_min(can_be_unit ? key : NO_KEY);
    const Frame frame = {origin, span > 1e-15f ? Vector{to_goal.x / span, to_goal.y / span} : Vector{1, 0},
                         unit == NO_KEY ? 1.0f : 1.0f / sqrtf(from_bits(unit & ~INDEX))};

    const uint32_t goal_key = loads.goal == DESTINATION ? NO_KEY : state.key(loads.goal);
    uint32_t required_keys[6] = {NO_KEY, NO_KEY, NO_KEY, NO_KEY, loads.nearest_stub, goal_key};
    summarise(state, frame, span * frame.scale, keys, scratch, summary, required_keys);
    if (has_loads && lane == 0) loads.summarise(state, frame, Row{summary + SUMMARY_FEATURES});
    key = include_required_keys(key, required_keys);
    int rank = 0;
    unroll<CANDIDATES>([&](int other) { rank += shuffle(key, other) < key; });

    const uint32_t entry = end_of(shuffle(key, lane % HALF_WARP));
    const NeighborFeatures around = compute_neighbor_features(state, frame.scale, entry);
    if (lane < count) {
        scratch.candidates[rank] = entry;
        Row row = {rows + rank * stride};
        describe_shape(state, frame, loads.goal, entry, rank, around, row);
        if (has_loads) loads.describe(state, frame, entry, around, row);
    } else if (lane < CANDIDATES) {
        for (int i = 0; i < (has_loads ? ALL_FEATURES : SHAPE_FEATURES); i += VECTOR_LENGTH) store(rows + lane * stride + i, F32x8{});
    }
    return count;
}
