// A candidate's geometric features: the CUDA version of src/policy/local/{lanes,shape}.rs. A lane writes one row.
#pragma once
#include "decoder_state.cuh"
#include "tile.cuh"

constexpr float FAR = 8.0f;
constexpr int HALF_WARP = WARP / 2;

DEVICE float clamp(float value, float low, float high) { return fminf(fmaxf(value, low), high); }
DEVICE float approximate_log2(float x) { return float(int32_t(to_bits(x) - to_bits(1.0f))) * (1.0f / (1 << 23)); }
DEVICE float compress(float length) { return clamp(fminf(length, approximate_log2(fmaxf(length, 2.0f)) + 1.0f), 0.0f, FAR); }

DEVICE Vector compressed(Vector vector) {
    const float shrink = divide(compress(length(vector)), fmaxf(length(vector), 1e-6f));
    return {vector.x * shrink, vector.y * shrink};
}

struct Frame {
    Vector origin, axis;
    float scale;

    DEVICE Vector rotate(Vector v) const { return {v.x * axis.x + v.y * axis.y, v.y * axis.x - v.x * axis.y}; }
    DEVICE Vector turn(Vector v) const { return {rotate(v).x * scale, rotate(v).y * scale}; }
    DEVICE Vector locate(const DecoderState& state, uint32_t end) const { return turn(state.point(end) - origin); }
};

// Appends features to a row.
struct Row {
    F16* next;

    DEVICE void push(float value) { put(next++, value); }
    DEVICE void push(Vector vector) { push(vector.x), push(vector.y); }
    DEVICE void push_compressed(Vector vector) { push(compressed(vector)), push(compress(length(vector))); }
};

DEVICE uint32_t end_of(uint32_t key) { return key == NO_KEY ? DESTINATION : key & INDEX; }

template <int N> DEVICE void insert(uint32_t (&lowest)[N], uint32_t key) {
#pragma unroll
    for (int i = 0; i < N; i++) {
        const uint32_t kept = lowest[i];
        lowest[i] = lower(key, kept), key = higher(key, kept);
    }
}

struct Mass {
    float weight = 0;
    Vector moment = {0, 0};

    DEVICE void add(float amount, Vector offset) {
        weight += amount;
        moment = {fmaf(amount, offset.x, moment.x), fmaf(amount, offset.y, moment.y)};
    }
};

struct NeighborFeatures {
    uint32_t nearest[4] = {NO_KEY, NO_KEY, NO_KEY, NO_KEY};
    uint32_t exit_nearest[2] = {NO_KEY, NO_KEY};
    Mass masses[3];
};

// Lanes i and i + 16 have the same `entry`, and each takes half of the open ends.
DEVICE NeighborFeatures compute_neighbor_features(const DecoderState& state, float scale, uint32_t entry) {
    const uint32_t exit = state.partners[entry];
    const Vector here = state.point(entry), there = state.point(exit);
    NeighborFeatures features;
#pragma unroll 2
    for (int index = lane_index() / HALF_WARP; index < state.open_count; index += 2) {
        const uint32_t end = state.open_ends[index];
        const bool is_own = end == entry || end == exit;
        const Vector offset = state.point(end) - here;
        insert(features.nearest, is_own ? NO_KEY : make_key(offset, end));
        insert(features.exit_nearest, is_own ? NO_KEY : make_key(state.point(end) - there, end));

        const float units = square(offset) * scale * scale;
        const float root = is_own || units > 1e4f ? 0.0f : fast_reciprocal(fmaf(units, 0.25f, 1.0f));
        const float wide = root * root, narrow = wide * wide;
        features.masses[0].add(narrow * narrow, offset);
        features.masses[1].add(wide, offset);
        features.masses[2].add(state.is_path(end) ? wide : 0.0f, offset);
    }

    const int other_lane = lane_index() ^ HALF_WARP;
    const NeighborFeatures own = features;
    unroll<4>([&](int i) { insert(features.nearest, shuffle(own.nearest[i], other_lane)); });
    unroll<2>([&](int i) { insert(features.exit_nearest, shuffle(own.exit_nearest[i], other_lane)); });
    unroll<3>([&](int i) {
        Mass& mass = features.masses[i];
        mass.weight += shuffle(mass.weight, other_lane);
        mass.moment = {mass.moment.x + shuffle(mass.moment.x, other_lane), mass.moment.y + shuffle(mass.moment.y, other_lane)};
    });
    return features;
}

DEVICE void describe_shape(const DecoderState& state, Frame frame, uint32_t goal_end, uint32_t entry, int rank,
                           const NeighborFeatures& around, Row& row) {
    const Vector goal = frame.locate(state, goal_end), here = frame.locate(state, entry);
    const Vector there = frame.locate(state, state.partners[entry]);
    const float distance = length(here), to_goal = length(goal - here), per_distance = fast_reciprocal(fmaxf(distance, 1e-6f));
    row.push_compressed(here);
    row.push({here.x * per_distance, here.y * per_distance});
    row.push(approximate_log2(compress(distance) + 0.03125f) * 0.5f);
    row.push(clamp((to_goal - length(goal)) * per_distance, -1.0f, 1.0f));
    row.push(compress(to_goal));
    row.push(rank / 8.0f);
    row.push(state.is_path(entry));
    row.push(compress(length(goal - there)));
    row.push_compressed(there - here);

#pragma unroll
    for (uint32_t key : around.nearest) {
        const Vector offset = frame.locate(state, end_of(key)) - here;
        row.push(key == NO_KEY ? Vector{0, 0} : compressed(offset));
        row.push(key == NO_KEY ? FAR : compress(length(offset)));
        row.push(key != NO_KEY && state.is_path(key & INDEX));
    }
    row.push((around.nearest[0] & INDEX) == goal_end);
    row.push((around.nearest[1] & INDEX) == goal_end);
    const Vector first = frame.locate(state, end_of(around.nearest[0]));
    const Vector second = frame.locate(state, end_of(around.nearest[1]));
    row.push(compress(length(first - here) + length(second - here) - length(first - second)));
    row.push(compress(distance + length(first - here) - length(first)));

#pragma unroll
    for (const Mass& mass : around.masses) {
        const Vector moment = frame.turn(mass.moment);
        row.push(approximate_log2(mass.weight + 1.0f));
        row.push({divide(moment.x, mass.weight + 0.25f), divide(moment.y, mass.weight + 0.25f)});
    }
    row.push_compressed(frame.locate(state, end_of(around.exit_nearest[0])) - there);
    row.push(compressed(frame.locate(state, end_of(around.exit_nearest[1])) - there));
}
