// Greedy rollouts of the paper preset. src/policy/cuda/global.rs has the same records, and lays out the shared memory.
//
// One launch takes many steps of many segments. A step has `layers + 1` phases, in each of which a segment's rows of
// H are divided into tiles. Blocks take tiles from a queue. A tile goes through the node half of one layer, and gives
// its part of the attention of the next layer's representatives. The block that finishes a segment's last tile
// updates the representatives, or takes the step, and queues the next phase. So no segment waits for another.
#pragma once
#include "network.cuh"

constexpr int GLOBAL_THREADS = 8 * WARP, MAX_FEATURES = 3;
// An embedding is a linear map of the features, the fraction of the capacity that is left, and 1.
constexpr int EMBEDDING_INPUTS = MAX_FEATURES + 2;

// An unvisited node.
struct NodeRecord {
    int64_t load;
    float features[MAX_FEATURES];
    // The direct step to it, plus 1 if it is a stub.
    uint32_t step;
};

// A TSP has a capacity of 0.
struct Rollout {
    int64_t capacity, remaining_capacity;
    // The rank of the step's highest allowed logit so far, above the complement of its index.
    uint64_t best;
    // Of the first and of the last node.
    float features[2][MAX_FEATURES];
    // Where its nodes, logits and steps begin, and how many nodes it starts with.
    int32_t first_node, node_count;
    // Where its tiles begin among those of all rollouts.
    int32_t first_tile;
    int32_t is_route_finished, step, phase;
    uint32_t finished_tiles, padding;
};

struct TaskQueue {
    uint32_t taken_count, pushed_count;
    // 1 plus a tile's index, or 0 until it is pushed. There are as many as the launch has tiles.
    uint32_t tasks[1];
};

struct GlobalParams {
    Network network;
    // [EMBEDDING_INPUTS, 1 + representatives, width]: a node's embedding, and then the representatives'.
    const float* embeddings;
    Rollout* rollouts;
    NodeRecord* nodes;
    uint32_t* steps;
    // Each node's logits in the last step, for checks; or null.
    float* trace;
    // For each rollout, the representatives' rows and then the nodes'.
    F16* h;
    // [rollouts, representatives, 4 * width]: Z, its queries, its keys and its values.
    F16* z;
    // For each tile: the representatives' attention over its rows alone, and each head's normaliser.
    F16* partial_values;
    float* partial_log_sum_exp;
    const uint32_t* tile_rollouts;
    TaskQueue* queue;
    // The first `rollout_count` tickets each start a rollout. Rollouts pause before step `step_limit`.
    int32_t rollout_count, ticket_count, step_limit, tile_rows;
    // A tile of H begins the shared memory. Then come the network's scratch, the representatives' maps, and one word.
    int32_t scratch_offset, context_offset, message_offset, shared_bytes;
};
static_assert(sizeof(NodeRecord) == 24 && sizeof(Rollout) == 80 && sizeof(GlobalParams) == 168);

// The columns of `GlobalParams::z`, in units of the width.
enum { Z_VALUES, Z_QUERIES, Z_KEYS_VALUES, Z_PARTS = 4 };

DEVICE void load_rows(Matrix to, const F16* from, int stride) {
    to.for_each_vector([&](int row, int column) { copy_vector(to.row(row) + column, from + row * stride + column); });
}

DEVICE void store_rows(F16* to, int stride, Matrix from) {
    from.for_each_vector([&](int row, int column) { copy_vector(to + row * stride + column, from.row(row) + column); });
}

// One segment's share of the launch's memory.
struct Segment {
    const GlobalParams& params;
    int index;

    DEVICE Rollout& rollout() const { return params.rollouts[index]; }
    DEVICE int width() const { return params.network.width; }
    DEVICE int representatives() const { return params.network.representatives; }
    DEVICE int unvisited_count() const { return rollout().node_count - rollout().step; }
    DEVICE int tile_count() const { return div_ceil(representatives() + unvisited_count(), params.tile_rows); }
    DEVICE F16* h_row(int row) const { return params.h + uint64_t(uint32_t(rollout().first_node + index * representatives() + row)) * uint32_t(width()); }
    DEVICE F16* z_part(int part) const { return params.z + uint64_t(uint32_t(index * representatives() * Z_PARTS + part)) * uint32_t(width()); }
    DEVICE void load_z(Matrix to, int part) const { load_rows(to, z_part(part), Z_PARTS * width()); }
    DEVICE void store_z(int part, Matrix from) const { store_rows(z_part(part), Z_PARTS * width(), from); }

    // Eight columns of embedding number `slot`.
    DEVICE F32x8 embed(const float* features, float capacity_fraction, int slot, int column) const {
        const int stride = (1 + representatives()) * width();
        const float* const weights = params.embeddings + slot * width() + column;
        F32x8 sums = load(weights + (EMBEDDING_INPUTS - 1) * stride);
        unroll<EMBEDDING_INPUTS - 1>([&](int input) {
            const F32x8 row = load(weights + input * stride);
            const float value = input < MAX_FEATURES ? features[input] : capacity_fraction;
            unroll<VECTOR_LENGTH>([&](int i) { sums[i] = fmaf(value, row[i], sums[i]); });
        });
        return sums;
    }
};

// Thread 0's `value`.
DEVICE uint32_t broadcast(const GlobalParams& params, uint32_t value) {
    uint32_t* const message = shared_array<uint32_t>(params.message_offset);
    if (thread_index() == 0) *message = value;
    barrier();
    value = *message;
    barrier();
    return value;
}

// Offers the allowed steps of the tile whose first row of H is `top`.
DEVICE void offer_steps(Segment segment, Matrix logits, int top) {
    const GlobalParams& params = segment.params;
    Rollout& rollout = segment.rollout();
    const int logit_count = params.network.logits;
    int64_t best = 0;
    for (int i = thread_index(); i < logits.rows * logit_count; i += block_threads()) {
        const int node = top + i / logit_count - segment.representatives(), via_depot = i % logit_count, index = node * logit_count + via_depot;
        if (node < 0) continue;
        const float logit = widen(logits.row(i / logit_count)[via_depot]);
        if (params.trace) params.trace[rollout.first_node * logit_count + index] = logit;
        const bool is_allowed = via_depot || (!rollout.is_route_finished && params.nodes[rollout.first_node + node].load <= rollout.remaining_capacity);
        if (is_allowed) best = higher(best, int64_t(rank_of(logit)) << 31 | (INT32_MAX - index));
    }
    best = warp_max(best);
    if (lane_index() == 0 && best > 0) atomic_max(&rollout.best, best);
}

// Keeps the tile's rows for the next phase, and computes the representatives' attention over them.
DEVICE void attend_to_tile(Segment segment, int tile, Matrix x) {
    const GlobalParams& params = segment.params;
    const Network& network = params.network;
    const int width = network.width, representatives = network.representatives, phase = segment.rollout().phase;
    if (phase > 0) store_rows(segment.h_row(tile * params.tile_rows), width, x);
    const Matrix z_queries = Matrix::at(params.context_offset, representatives, width), keys_values = Matrix::at(params.scratch_offset, x.rows, 2 * width);
    segment.load_z(z_queries, Z_QUERIES);
    apply_linear(x, key_value_map(network.half_layer(2 * phase), width), keys_values, STORE);
    barrier();
    const int64_t partial = int64_t(segment.rollout().first_tile + tile) * representatives * width;
    apply_attention(z_queries, keys_values, 1, params.partial_log_sum_exp + partial / HEAD);
    store_rows(params.partial_values + partial, width, z_queries);
}

DEVICE void process_tile(Segment segment, int tile) {
    const GlobalParams& params = segment.params;
    const Network& network = params.network;
    const int width = network.width, representatives = network.representatives, phase = segment.rollout().phase, top = tile * params.tile_rows;
    const Matrix x = Matrix::at(0, lower(params.tile_rows, representatives + segment.unvisited_count() - top), width);
    // Until the first node half, H holds only the representatives' rows.
    const int stored_rows = phase > 1 ? x.rows : higher(0, lower(x.rows, representatives - top));
    const NodeRecord* const nodes = params.nodes + segment.rollout().first_node;
    load_rows(x.slice_rows(0, stored_rows), segment.h_row(top), width);
    x.slice_rows(stored_rows, x.rows - stored_rows).for_each_vector([&](int row, int column) {
        store(x.row(stored_rows + row) + column, segment.embed(nodes[top + stored_rows + row - representatives].features, 0, 0, column));
    });
    const Matrix z_keys_values = Matrix::at(params.context_offset, representatives, 2 * width);
    if (phase > 0) segment.load_z(z_keys_values, Z_KEYS_VALUES);
    barrier();

    if (phase > 0) {
        const Matrix queries = Matrix::at(params.scratch_offset, x.rows, width);
        apply_linear(x, network.half_layer(2 * phase - 1), queries, STORE);
        barrier();
        apply_attention(queries, z_keys_values, 1);
        // The phase is read again, which frees its register during the products.
        finish_half_layer(network, network.half_layer(2 * segment.rollout().phase - 1), queries, x);
        if (segment.rollout().phase == network.layers) return offer_steps(segment, compute_logits(network, x, params.scratch_offset), tile * params.tile_rows);
    }
    attend_to_tile(segment, tile, x);
}

// Combines the tiles' attentions, each weighted by its normaliser.
DEVICE void merge_attention(Segment segment, Matrix attended) {
    const int size = attended.rows * attended.columns, tile_count = segment.tile_count();
    attended.for_each_vector([&](int row, int column) {
        const int64_t first = int64_t(segment.rollout().first_tile) * size + row * attended.columns + column;
        float maximum = MASKED, total = 0;
        F32x8 sums = {};
#pragma unroll 4
        for (int tile = 0; tile < tile_count; tile++) {
            const int64_t index = first + int64_t(tile) * size;
            const F32x8 values = load(segment.params.partial_values + index);
            const float normalizer = segment.params.partial_log_sum_exp[uint64_t(index) / HEAD], new_maximum = fmaxf(maximum, normalizer);
            const float decay = fast_exp2(maximum - new_maximum), weight = fast_exp2(normalizer - new_maximum);
            maximum = new_maximum, total = fmaf(total, decay, weight);
            unroll<VECTOR_LENGTH>([&](int i) { sums[i] = fmaf(sums[i], decay, weight * values[i]); });
        }
        unroll<VECTOR_LENGTH>([&](int i) { sums[i] *= fast_reciprocal(total); });
        store(attended.row(row) + column, sums);
    });
}

// Computes what the tiles of `phase` need of the representatives.
DEVICE void update_representatives(Segment segment, int phase) {
    const GlobalParams& params = segment.params;
    const Network& network = params.network;
    const Rollout& rollout = segment.rollout();
    const Matrix z = Matrix::at(0, network.representatives, network.width), scratch = Matrix::at(params.scratch_offset, z.rows, z.columns);
    const Matrix keys_values = Matrix::at(params.context_offset, z.rows, 2 * z.columns);
    if (phase == 0) {
        const float capacity_fraction = rollout.capacity ? float(rollout.remaining_capacity) * fast_reciprocal(float(rollout.capacity)) : 0.0f;
        z.for_each_vector([&](int row, int column) { store(z.row(row) + column, segment.embed(rollout.features[row > 0], capacity_fraction, 1 + row, column)); });
        barrier();
        store_rows(segment.h_row(0), z.columns, z);
    } else {
        segment.load_z(z, Z_VALUES);
        merge_attention(segment, scratch);
        barrier();
        finish_half_layer(network, network.half_layer(2 * phase - 2), scratch, z);
        apply_linear(z, key_value_map(network.half_layer(2 * phase - 1), z.columns), keys_values, STORE);
    }
    if (phase < network.layers) apply_linear(z, network.half_layer(2 * phase), scratch, STORE, true);
    barrier();
    if (phase > 0) segment.store_z(Z_KEYS_VALUES, keys_values);
    if (phase < network.layers) segment.store_z(Z_VALUES, z), segment.store_z(Z_QUERIES, scratch);
}

// Takes the allowed step with the highest logit, and the first of equals.
DEVICE void take_best_step(Segment segment) {
    Rollout& rollout = segment.rollout();
    NodeRecord* const nodes = segment.params.nodes + rollout.first_node;
    const int index = INT32_MAX - (rollout.best & INT32_MAX), logit_count = segment.params.network.logits;
    const NodeRecord node = nodes[index / logit_count];
    const bool via_depot = index % logit_count;
    segment.params.steps[rollout.first_node + rollout.step] = (node.step & ~1u) | via_depot;
    rollout.remaining_capacity = (via_depot ? rollout.capacity : rollout.remaining_capacity) - node.load;
    rollout.is_route_finished = node.step % 2 && !via_depot;
    unroll<MAX_FEATURES>([&](int i) { rollout.features[1][i] = node.features[i]; });
    nodes[index / logit_count] = nodes[segment.unvisited_count() - 1];
    rollout.step++, rollout.best = 0;
}

// By one thread. Returns whether the segment's phase is complete, in which case the rollout has moved to the next.
DEVICE bool finish_tile(Segment segment) {
    Rollout& rollout = segment.rollout();
    const uint32_t tile_count = segment.tile_count();
    memory_fence();
    if (atomic_add(&rollout.finished_tiles, 1) + 1 < tile_count) return false;
    memory_fence();
    rollout.finished_tiles = 0;
    rollout.phase = rollout.phase == segment.params.network.layers ? 0 : rollout.phase + 1;
    if (rollout.phase == 0) take_best_step(segment);
    return rollout.step < lower(rollout.node_count, segment.params.step_limit);
}

// By one warp.
DEVICE void push_tiles(Segment segment) {
    TaskQueue& queue = *segment.params.queue;
    const int count = segment.tile_count(), first_tile = segment.rollout().first_tile;
    const uint32_t first = shuffle(lane_index() == 0 ? atomic_add(&queue.pushed_count, count) : 0, 0);
    memory_fence();
    volatile uint32_t* const tasks = queue.tasks;
    for (int tile = lane_index(); tile < count; tile += WARP) tasks[first + tile] = 1 + first_tile + tile;
}

// Two blocks hide each other's barriers, where a multiprocessor has the shared memory for both.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
#define GLOBAL_MIN_BLOCKS 2
#else
#define GLOBAL_MIN_BLOCKS 1
#endif

// A block waits only for tiles that running blocks will push, so the grid need not be resident all at once.
KERNEL(decode_global, GLOBAL_THREADS, GLOBAL_MIN_BLOCKS, GlobalParams) {
    for (;;) {
        const int ticket = broadcast(params, thread_index() == 0 ? atomic_add(&params.queue->taken_count, 1) : 0);
        if (ticket >= params.ticket_count) return;
        int rollout_index = ticket;
        if (ticket >= params.rollout_count) {
            uint32_t task = 0;
            if (thread_index() == 0) task = wait_for_nonzero(&params.queue->tasks[0] + (ticket - params.rollout_count)), memory_fence();
            const int tile = broadcast(params, task) - 1;
            rollout_index = params.tile_rollouts[tile];
            process_tile({params, rollout_index}, tile - params.rollouts[rollout_index].first_tile);
            barrier();
            if (!broadcast(params, thread_index() == 0 && finish_tile({params, rollout_index}))) continue;
        }
        const Segment segment = {params, rollout_index};
        update_representatives(segment, segment.rollout().phase);
        barrier();
        if (warp_index() == 0) push_tiles(segment);
    }
}
