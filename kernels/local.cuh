// Greedy rollouts of the compact preset. src/policy/cuda/local.rs has the same records, and lays out the shared memory.
//
// A block keeps its subproblems from their first step to their last. A warp extracts the features of one subproblem
// and chooses its step; all warps run the network on the rows of all subproblems, which thus share each weight's load.
#pragma once
#include "network.cuh"
#include "view.cuh"

constexpr uint32_t NO_STEP = 0xffffffff;
constexpr int LOCAL_WARPS = 12;

struct EndRecord {
    // An index into `coordinates`.
    uint32_t node, partner;
};

struct SubproblemRecord {
    int64_t capacity;
    float customers_per_route;
    uint32_t first_end, end_count;
    // Of the steps that the network chooses.
    uint32_t first_step, step_count;
    // The step before those, or NO_STEP.
    uint32_t given_step;
    uint32_t is_mirrored, padding;
};

struct alignas(16) Coordinates {
    double x, y;
};

struct LocalParams {
    Network network;
    const Coordinates* coordinates;
    // By falling step count, so that a block's active subproblems are a prefix.
    const SubproblemRecord* subproblems;
    const EndRecord* ends;
    // For each end of a CVRP.
    const int64_t* loads;
    uint32_t* steps;
    // WARP logits for each step, for checks; or null.
    float* trace;
    int32_t subproblem_count, block_subproblems;
    // Each warp's arrays hold `max_ends`, and lie `state_bytes` apart. Then come Z, H and the network's scratch.
    int32_t max_ends, state_bytes, z_offset, h_offset, scratch_offset, shared_bytes;
};
static_assert(sizeof(LocalParams) == 128 && sizeof(SubproblemRecord) == 40 && sizeof(ViewScratch) == 240);

DEVICE ViewScratch& get_view_scratch(const LocalParams& params) { return *shared_array<ViewScratch>(warp_index() * params.state_bytes); }
DEVICE uint32_t* get_keys(const LocalParams& params) { return reinterpret_cast<uint32_t*>(&get_view_scratch(params) + 1); }

// Centres the points on the start and scales them by their bounding box, as `View::points` does.
DEVICE void load_points(const LocalParams& params, const SubproblemRecord& subproblem, Vector* points) {
    const EndRecord* const ends = params.ends + subproblem.first_end;
    const Coordinates origin = params.coordinates[ends[START].node];
    // The minima are negated, so that all four are maxima.
    double bounds[4] = {origin.x, origin.y, -origin.x, -origin.y};
    for (uint32_t end = lane_index(); end < subproblem.end_count; end += WARP) {
        const Coordinates point = params.coordinates[ends[end].node];
        const double values[4] = {point.x, point.y, -point.x, -point.y};
        unroll<4>([&](int i) { bounds[i] = higher(bounds[i], values[i]); });
    }
    unroll<4>([&](int i) { bounds[i] = warp_max(bounds[i]); });
    const double side = higher(higher(bounds[0] + bounds[2], bounds[1] + bounds[3]), 2.2250738585072014e-308);
    for (uint32_t end = lane_index(); end < subproblem.end_count; end += WARP) {
        const Coordinates point = params.coordinates[ends[end].node];
        const double y = (point.y - origin.y) / side;
        points[end] = {float((point.x - origin.x) / side), float(subproblem.is_mirrored ? 0.0 - y : y)};
    }
}

DEVICE DecoderState load_state(const LocalParams& params, const SubproblemRecord& subproblem) {
    DecoderState state;
    state.points = reinterpret_cast<Vector*>(get_keys(params) + params.max_ends);
    state.partners = reinterpret_cast<uint16_t*>(state.points + params.max_ends);
    state.open_ends = state.partners + params.max_ends;
    state.loads = reinterpret_cast<int64_t*>(state.open_ends + params.max_ends);
    state.remaining_capacity = state.capacity = subproblem.capacity, state.customers_per_route = subproblem.customers_per_route;
    state.open_count = subproblem.end_count - 1, state.last = START, state.finished = state.capacity > 0;
    if (subproblem.step_count == 0) return state;

    load_points(params, subproblem, state.points);
    for (uint32_t end = lane_index(); end < subproblem.end_count; end += WARP) {
        state.partners[end] = params.ends[subproblem.first_end + end].partner, state.open_ends[end] = end + 1;
        if (state.capacity > 0) state.loads[end] = params.loads[subproblem.first_end + end];
    }
    warp_barrier();
    if (subproblem.given_step != NO_STEP) state.take(subproblem.given_step);
    return state;
}

// `inputs` has H's rows, with a summary in the first row of each subproblem. Returns the logits of H's rows.
DEVICE Matrix run_network(const LocalParams& params, Matrix inputs, int count) {
    const Network& network = params.network;
    const int width = network.width, representatives = network.representatives, rows = representatives + CANDIDATES;
    const Matrix z = Matrix::at(params.z_offset, count * representatives, width), h = Matrix::at(params.h_offset, inputs.rows, width);
    const Matrix summaries = {inputs.byte_offset, count, inputs.columns, rows * inputs.stride};
    const Matrix embedded = Matrix::at(inputs.end(), count, representatives * width);
    apply_linear(inputs, network.weights, h, STORE);
    apply_linear(summaries, network.weights + map_size(network.features, width), embedded, STORE, true);
    barrier();
    z.for_each_vector([&](int row, int column) {
        const int subproblem = divide_small(row, representatives), index = row - subproblem * representatives;
        const F16* const source = embedded.row(subproblem) + index * width + column;
        copy_vector(z.row(row) + column, source), copy_vector(h.row(subproblem * rows + index) + column, source);
    });
    barrier();

    for (int half = 0; half < 2 * network.layers; half++) {
        const Matrix x = half % 2 ? h : z, context = half % 2 ? z : h;
        const Matrix queries = Matrix::at(params.scratch_offset, x.rows, width), keys_values = Matrix::at(queries.end(), context.rows, 2 * width);
        apply_linear(x, network.half_layer(half), queries, STORE);
        apply_linear(context, key_value_map(network.half_layer(half), width), keys_values, STORE, true);
        barrier();
        apply_attention(queries, keys_values, count);
        finish_half_layer(network, network.half_layer(half), queries, x);
    }
    // Over Z, which the next step's inputs do not overwrite.
    return compute_logits(network, h, params.z_offset);
}

// The allowed step with the highest logit, and the first of equals. Lane i offers logit i.
DEVICE uint32_t choose_step(const DecoderState& state, const ViewScratch& view, int candidate_count, int logit_count, float logit) {
    const int lane = lane_index();
    const uint32_t end = lane / logit_count < candidate_count ? view.candidates[lane / logit_count] : START, via_depot = lane % logit_count;
    const uint32_t inverse_rank = end != START && (via_depot || state.fits(end)) ? ~rank_of(logit) : NO_KEY;
    return shuffle(2 * end + via_depot, warp_min(uint32_t(inverse_rank == warp_min(inverse_rank) ? lane : WARP)));
}

KERNEL(decode_local, LOCAL_WARPS * WARP, 1, LocalParams) {
    const Network& network = params.network;
    const SubproblemRecord* const subproblems = params.subproblems + block_index() * params.block_subproblems;
    const int rows = network.representatives + CANDIDATES, first_candidate = warp_index() * rows + network.representatives;
    int active_count = lower(params.block_subproblems, params.subproblem_count - block_index() * params.block_subproblems);
    DecoderState state = load_state(params, warp_index() < active_count ? subproblems[warp_index()] : SubproblemRecord{});

    for (uint32_t step_index = 0; step_index < subproblems[0].step_count; step_index++) {
        while (subproblems[active_count - 1].step_count <= step_index) active_count--;
        const bool is_active = warp_index() < active_count;
        const Matrix inputs = Matrix::at(params.scratch_offset, active_count * rows, network.features);
        int candidate_count = 0;
        if (is_active) {
            candidate_count = extract_features(state, get_keys(params), get_view_scratch(params), inputs.row(warp_index() * rows), inputs.row(first_candidate), inputs.stride);
        }
        barrier();
        const Matrix logits = run_network(params, inputs, active_count);
        if (!is_active) continue;

        const int lane = lane_index(), index = subproblems[warp_index()].first_step + step_index;
        const float logit = lane < CANDIDATES * network.logits ? widen(logits.row(first_candidate + lane / network.logits)[lane % network.logits]) : 0.0f;
        const uint32_t step = choose_step(state, get_view_scratch(params), candidate_count, network.logits, logit);
        if (params.trace) params.trace[index * WARP + lane] = logit;
        if (lane == 0) params.steps[index] = step;
        state.take(step);
    }
}
