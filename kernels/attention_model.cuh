// The Attention Model's decoder: the CUDA version of src/policy/pointer/cpu.rs.
//
// A warp takes 16 rollouts of one instance as the rows of a tile, from their first step to their last, so that each
// part of a step is a product on the tensor cores. A lane reads only the shared memory that it wrote itself.
#pragma once
#include "tile.cuh"

namespace attention_model {

constexpr int MAX_WARPS = 8;
// The parts of a node's row in the decoder cache.
enum Part { QUERY, CONTEXT, KEY, VALUE, POINTER, PARTS };
// The last three parts are also kept as tiles, plain and transposed.
constexpr int PACKED_TILES = 2 * (PARTS - KEY);
constexpr float CLIP = 10, SKIP_PROBABILITY = 0.999f, MIN_SQUARED_DISTANCE = 1e-6f;
// Marks a step whose probability was at least SKIP_PROBABILITY.
constexpr uint32_t SKIP_GRADIENT = 1 << 15, NO_NODE = 0xffffffff;

// src/policy/pointer/cuda.rs has the same records.
struct DecoderCache {
    // [instances, nodes, PARTS, width], or null.
    const F16* rows;
    // [instances, heads, node tiles, PACKED_TILES, WARP]
    Fragment* tiles;
    int32_t heads, uses_split_features;
    float distance_bias, kl_weight;
};

struct PackParams {
    DecoderCache cache;
    int32_t instance_count, node_count;
};

struct alignas(16) NodeRecord {
    float x, y;
    int64_t demand;
};

struct Params {
    DecoderCache cache, teacher;
    // [instances, node_count]
    const NodeRecord* nodes;
    // For each instance. A TSP has a capacity of 0.
    const int64_t* capacities;
    // [rollouts, node_count]: scratch for what has been delivered, or null unless deliveries are split.
    int64_t* delivered;
    // [rollouts, trajectory_stride]: a length, and then the steps.
    uint16_t* trajectories;
    // [rollouts, 2] for `roll_out`: the first node, and a seed or 0 for greedy.
    const uint32_t* starts;
    // For `backpropagate_rollouts`: each trajectory's weight, and the gradient of `cache.rows`. The weights are divided
    // by `gradient_scale`, so that f16 holds the gradients.
    const float* weights;
    float* gradient;
    float gradient_scale;
    int32_t instance_count, node_count, instance_rollouts, trajectory_stride, warp_shared_bytes;
};
static_assert(sizeof(PackParams) == 40 && sizeof(Params) == 144);

// What the backward pass keeps of a head, for one lane.
struct HeadState {
    Tile attended, d_glimpse;
    float log_sum_exp[LANE_ROWS];
};
static_assert(sizeof(HeadState) == 80);

DEVICE int grid_warp() { return block_index() * block_warps() + warp_index(); }

// A lane's pair of columns `pair` of a row's head.
DEVICE uint32_t load_pair(const F16* head, int pair) { return *reinterpret_cast<const uint32_t*>(head + tile_column(2 * pair)); }

// Adds factor * tile to the rows' heads, unless a row is null. Neighbouring lanes trade pairs, to add 16 bytes each.
DEVICE void add_to_rows(float* const (&rows)[LANE_ROWS], const float (&factors)[LANE_ROWS], const Tile& tile) {
    const bool is_odd = lane_index() % 2;
    unroll<LANE_ROWS>([&](int row) {
        const float* const own = tile.values + 2 * row;
        const float a = shuffle(is_odd ? own[0] : own[4], lane_index() ^ 1), b = shuffle(is_odd ? own[1] : own[5], lane_index() ^ 1), factor = factors[row];
        if (!rows[row]) return;
        atomic_add4(rows[row] + lane_index() % QUAD / 2 * 4 + is_odd * 8, factor * (is_odd ? a : own[0]), factor * (is_odd ? b : own[1]),
                    factor * (is_odd ? own[4] : a), factor * (is_odd ? own[5] : b));
    });
}

// The state of a warp's rollouts. The lanes of a quad hold the same two. Rows past the last rollout repeat it.
struct Rollouts {
    const Params& params;
    int instance, tile_count, shared_offset;
    int64_t capacity;
    int index[LANE_ROWS], first[LANE_ROWS], current[LANE_ROWS], unserved_count[LANE_ROWS];
    bool is_repeat[LANE_ROWS];
    int64_t load[LANE_ROWS];

    static DEVICE int instance_of_warp(const Params& params) { return grid_warp() / div_ceil(params.instance_rollouts, TILE); }

    DEVICE explicit Rollouts(const Params& params) : params(params) {
        instance = instance_of_warp(params), capacity = params.capacities[instance];
        tile_count = div_ceil(params.node_count, TILE), shared_offset = warp_index() * params.warp_shared_bytes;
        unroll<LANE_ROWS>([&](int row) {
            const int rollout = grid_warp() % div_ceil(params.instance_rollouts, TILE) * TILE + tile_row(2 * row);
            index[row] = instance * params.instance_rollouts + lower(rollout, params.instance_rollouts - 1), is_repeat[row] = rollout >= params.instance_rollouts;
            load[row] = capacity, unserved_count[row] = is_repeat[row] ? 0 : params.node_count - (capacity > 0);
            first[row] = current[row] = params.starts ? params.starts[2 * index[row]] : trajectory(row)[1];
        });
        for (int tile = 0; tile < tile_count; tile++) {
            uint32_t unserved = 0;
            unroll<TILE_ELEMENTS>([&](int i) { unserved |= uint32_t(tile * TILE + tile_column(i) < params.node_count) << i; });
            unserved_mask(tile) = unserved;
        }
        unroll<LANE_ROWS>([&](int row) { visit(row, first[row]); });
    }

    // Bit i of a mask is about element i of a tile of rollouts by nodes.
    DEVICE uint8_t& unserved_mask(int tile) const { return shared_array<uint8_t>(shared_offset)[2 * tile * WARP + lane_index()]; }
    DEVICE uint8_t& open_mask(int tile) const { return shared_array<uint8_t>(shared_offset)[(2 * tile + 1) * WARP + lane_index()]; }
    DEVICE int shared_end() const { return shared_offset + 2 * tile_count * WARP; }

    DEVICE uint16_t* trajectory(int row) const { return params.trajectories + int64_t(index[row]) * params.trajectory_stride; }
    DEVICE NodeRecord node(int index) const { return params.nodes[int64_t(instance) * params.node_count + lower(index, params.node_count - 1)]; }
    DEVICE int64_t& delivered(int row, int node) const { return params.delivered[int64_t(index[row]) * params.node_count + node]; }
    DEVICE bool is_unfinished() const { return warp_ballot(unserved_count[0] > 0 || unserved_count[1] > 0); }
    DEVICE int context_node(int row) const { return capacity > 0 ? current[row] : first[row]; }
    DEVICE float fraction(int64_t amount) const { return float(amount) * fast_reciprocal(float(capacity)); }
    DEVICE float context_factor(int row) const { return capacity > 0 ? fraction(load[row]) : 1.0f; }

    // The fraction of the capacity that a node has received, and whether its remaining demand exceeds the load.
    DEVICE void get_split_features(int row, int index, float (&features)[2]) const {
        const int64_t amount = index < params.node_count && !is_repeat[row] ? delivered(row, index) : 0;
        features[0] = fraction(amount), features[1] = node(index).demand - amount > load[row];
    }

    // Does nothing to a finished rollout.
    DEVICE void visit(int row, int target) {
        const bool is_active = unserved_count[row] > 0, is_depot = capacity > 0 && target == 0;
        const int column = target % TILE, owner = lane_index() / QUAD * QUAD + column % 8 / 2;
        int64_t demand = node(target).demand;
        if (params.delivered) demand -= shuffle(is_active && lane_index() == owner ? delivered(row, target) : int64_t(0), owner);
        if (!is_active) return;
        const int64_t amount = lower(load[row], demand);
        const bool is_served = !is_depot && amount == demand;
        if (lane_index() == owner && params.delivered) delivered(row, target) += amount;
        if (lane_index() == owner && is_served) unserved_mask(target / TILE) &= ~(1 << (column % 2 + 2 * row + column / 8 * 4));
        current[row] = target, load[row] = is_depot ? capacity : load[row] - amount, unserved_count[row] -= is_served;
    }

    DEVICE void update_open_masks() const {
        for (int tile = 0; tile < tile_count; tile++) {
            uint32_t open = unserved_mask(tile);
            if (capacity > 0) {
                unroll<TILE_ELEMENTS>([&](int i) {
                    const int row = lane_row(i), target = tile * TILE + tile_column(i);
                    const bool fits = (params.delivered && load[row] > 0) || node(target).demand <= load[row];
                    if (!fits || (target == 0 && current[row] == 0)) open &= ~(1 << i);
                });
            }
            open_mask(tile) = open;
        }
    }
};

// One network's view of the rollouts.
struct Decoder {
    const DecoderCache& cache;
    const Rollouts& rollouts;
    int shared_offset;
    // The glimpse's first two values, which weigh the split features; and each row's normaliser of the logits.
    float split_weights[LANE_ROWS][2], log_sum_exp[LANE_ROWS];

    DEVICE int width() const { return cache.heads * HEAD; }
    DEVICE int shared_end() const { return shared_offset + cache.heads * WARP * int(sizeof(Fragment)); }
    DEVICE Fragment& glimpse(int head) const { return shared_array<Fragment>(shared_offset)[head * WARP + lane_index()]; }
    DEVICE bool uses_split_features() const { return rollouts.params.delivered && cache.uses_split_features; }
    DEVICE float score_scale() const { return fast_reciprocal(fast_sqrt(width())); }

    DEVICE int64_t offset(int node, Part part, int head) const {
        return ((int64_t(rollouts.instance) * rollouts.params.node_count + node) * PARTS + part) * width() + head * HEAD;
    }

    DEVICE Fragment load_tile(int head, int tile, Part part, bool is_transposed) const {
        const Fragment* const first = cache.tiles + int64_t(rollouts.instance) * cache.heads * rollouts.tile_count * PACKED_TILES * WARP + lane_index();
        return load_right_operand(first + ((head * rollouts.tile_count + tile) * PACKED_TILES + 2 * (part - KEY) + is_transposed) * WARP);
    }

    DEVICE Tile compute_query(int head) const {
        Fragment own, context;
        unroll<4>([&](int pair) {
            own.pairs[pair] = load_pair(cache.rows + offset(rollouts.current[pair % 2], QUERY, head), pair);
            context.pairs[pair] = load_pair(cache.rows + offset(rollouts.context_node(pair % 2), CONTEXT, head), pair);
        });
        Tile query = to_tile(own);
        const Tile contexts = to_tile(context);
        unroll<TILE_ELEMENTS>([&](int i) { query.values[i] = fmaf(rollouts.context_factor(lane_row(i)), contexts.values[i], query.values[i]); });
        return query;
    }

    // Calls keep(head, attended values, normalisers) for each head.
    template <class Keep> DEVICE void compute_glimpses(Keep keep) {
        for (int head = 0; head < cache.heads; head++) {
            Tile query = compute_query(head), attended = {};
            const Fragment queries = to_fragment(query);
            StreamingSoftmax softmax;
            for (int tile = 0; tile < rollouts.tile_count; tile++) {
                const Fragment values = load_tile(head, tile, VALUE, true);
                Tile weights = compute_scores(queries, load_tile(head, tile, KEY, false), rollouts.open_mask(tile));
                softmax.add(weights, attended);
                mma(F16(), attended, to_fragment(weights), values);
            }
            float normalizers[LANE_ROWS];
            softmax.finish(attended, normalizers);
            keep(head, attended, normalizers);
            unroll<TILE_ELEMENTS>([&](int i) { query.values[i] += attended.values[i]; });
            glimpse(head) = to_fragment(query);
            if (head == 0 && uses_split_features()) unroll<4>([&](int i) { split_weights[i / 2][i % 2] = shuffle(query.values[i], lane_index() / QUAD * QUAD); });
        }
    }

    // The base-2 logits of 16 nodes, and the tanh of their scores.
    DEVICE Tile compute_logits(int tile, Tile& tanhs) const {
        Tile scores = {}, logits;
        for (int head = 0; head < cache.heads; head++) mma(F16(), scores, glimpse(head), load_tile(head, tile, POINTER, false));
        const uint32_t open = rollouts.open_mask(tile);
        const NodeRecord origins[LANE_ROWS] = {rollouts.node(rollouts.current[0]), rollouts.node(rollouts.current[1])};
        unroll<TILE_ELEMENTS>([&](int i) {
            const int row = lane_row(i), index = tile * TILE + tile_column(i);
            float score = scores.values[i] * score_scale();
            if (uses_split_features()) {
                float features[2];
                rollouts.get_split_features(row, index, features);
                score += split_weights[row][0] * features[0] + split_weights[row][1] * features[1];
            }
            tanhs.values[i] = fmaf(-2.0f, fast_reciprocal(fast_exp2(score * (2 * LOG2_E)) + 1.0f), 1.0f);
            // A float's bits are its base-2 logarithm, interpolated linearly between the powers of 2.
            const NodeRecord node = rollouts.node(index);
            const float dx = node.x - origins[row].x, dy = node.y - origins[row].y;
            const float log_square = float(int32_t(to_bits(fmaf(dx, dx, fmaf(dy, dy, MIN_SQUARED_DISTANCE))) - to_bits(1.0f)));
            logits.values[i] = open >> i & 1 ? fmaf(CLIP * LOG2_E, tanhs.values[i], cache.distance_bias * (-0.5f * LOG2_E / (1 << 23)) * log_square) : MASKED;
        });
        return logits;
    }

    // Sets `log_sum_exp`, and finds each row's open node with the highest logit, the first of equals, and that logit.
    DEVICE void normalize_logits(uint32_t (&best_nodes)[LANE_ROWS], float (&best_logits)[LANE_ROWS]) {
        StreamingSoftmax softmax;
        Tile unused = {};
        unroll<LANE_ROWS>([&](int row) { best_nodes[row] = NO_NODE, best_logits[row] = MASKED; });
        for (int tile = 0; tile < rollouts.tile_count; tile++) {
            Tile tanhs, logits = compute_logits(tile, tanhs);
            unroll<TILE_ELEMENTS>([&](int i) {
                const int row = lane_row(i);
                // Negated, so that a NaN still gives an open node.
                if (!(logits.values[i] <= best_logits[row]) && logits.values[i] != MASKED) best_logits[row] = logits.values[i], best_nodes[row] = tile * TILE + tile_column(i);
            });
            softmax.add(logits, unused);
        }
        softmax.finish(unused, log_sum_exp);
        unroll<LANE_ROWS>([&](int row) {
            const uint32_t candidate = best_logits[row] < softmax.maximum[row] ? NO_NODE : best_nodes[row];
            best_nodes[row] = warp_reduce<QUAD>(candidate, [](uint32_t a, uint32_t b) { return lower(a, b); }), best_logits[row] = softmax.maximum[row];
        });
    }

    DEVICE Tile compute_probabilities(int tile, Tile& tanhs) const {
        Tile probabilities = compute_logits(tile, tanhs);
        const uint32_t open = rollouts.open_mask(tile);
        unroll<TILE_ELEMENTS>([&](int i) { probabilities.values[i] = open >> i & 1 ? fast_exp2(probabilities.values[i] - log_sum_exp[lane_row(i)]) : 0.0f; });
        return probabilities;
    }

    // The first node at which the probabilities add up to more than each row's draw, or NO_NODE after rounding.
    DEVICE void sample_nodes(float (&draws)[LANE_ROWS], uint32_t (&nodes)[LANE_ROWS]) const {
        const int lane = lane_index();
        nodes[0] = nodes[1] = NO_NODE;
        for (int tile = 0; tile < rollouts.tile_count; tile++) {
            Tile tanhs;
            const Tile probabilities = compute_probabilities(tile, tanhs);
            unroll<4>([&](int pair) {
                const int row = pair % 2;
                const float low = probabilities.values[2 * pair], high = probabilities.values[2 * pair + 1];
                const float neighbor = shuffle(low + high, lane ^ 1), other_half = shuffle(low + high + neighbor, lane ^ 2);
                const float before = (lane & 1 ? neighbor : 0.0f) + (lane & 2 ? other_half : 0.0f);
                const uint32_t node = tile * TILE + tile_column(2 * pair);
                if (low > 0 && before + low > draws[row]) nodes[row] = lower(nodes[row], node);
                if (high > 0 && before + low + high > draws[row]) nodes[row] = lower(nodes[row], node + 1);
                draws[row] -= low + high + neighbor + other_half;
            });
        }
        unroll<LANE_ROWS>([&](int row) { nodes[row] = warp_reduce<QUAD>(nodes[row], [](uint32_t a, uint32_t b) { return lower(a, b); }); });
    }
};

// The gradient of one step. Its state follows the decoder's in shared memory.
struct Backward {
    const Decoder& decoder;

    DEVICE HeadState& head_state(int head) const { return shared_array<HeadState>(decoder.shared_end())[head * WARP + lane_index()]; }

    // Adds transpose(factors) * transpose(transposed_rows) to one head of 16 nodes.
    DEVICE void add_to_nodes(const Fragment& transposed_factors, const Fragment& transposed_rows, int tile, Part part, int head) const {
        const Params& params = decoder.rollouts.params;
        float* rows[LANE_ROWS];
        unroll<LANE_ROWS>([&](int row) {
            const int node = tile * TILE + tile_row(2 * row);
            rows[row] = node < params.node_count ? params.gradient + decoder.offset(node, part, head) : nullptr;
        });
        add_to_rows(rows, {params.gradient_scale, params.gradient_scale}, multiply_transposed(transposed_factors, transposed_rows));
    }

    // Given the gradient of the scores of 16 nodes, before their tanh.
    DEVICE void backpropagate_scores(int tile, Tile d_scores) const {
        if (decoder.uses_split_features()) {
            float sums[LANE_ROWS][2] = {};
            unroll<TILE_ELEMENTS>([&](int i) {
                float features[2];
                decoder.rollouts.get_split_features(lane_row(i), tile * TILE + tile_column(i), features);
                unroll<2>([&](int feature) { sums[lane_row(i)][feature] += d_scores.values[i] * features[feature]; });
            });
            unroll<4>([&](int i) {
                const float sum = warp_sum<QUAD>(sums[i / 2][i % 2]);
                if (lane_index() % QUAD == 0) head_state(0).d_glimpse.values[i] += sum;
            });
        }
        unroll<TILE_ELEMENTS>([&](int i) { d_scores.values[i] *= decoder.score_scale(); });
        const Fragment factors = to_fragment(d_scores), transposed = transpose(factors);
        for (int head = 0; head < decoder.cache.heads; head++) {
            mma(F16(), head_state(head).d_glimpse, factors, decoder.load_tile(head, tile, POINTER, true));
            add_to_nodes(transposed, transpose(decoder.glimpse(head)), tile, POINTER, head);
        }
    }

    DEVICE void backpropagate_glimpse(int head) const {
        const Rollouts& rollouts = decoder.rollouts;
        const HeadState state = head_state(head);
        const Fragment queries = to_fragment(decoder.compute_query(head)), d_glimpse = to_fragment(state.d_glimpse);
        const Fragment transposed_queries = transpose(queries), transposed_d_glimpse = transpose(d_glimpse);
        // The weighted mean of the weights' gradients, from the rounded operand, so that the differences add up to 0.
        const Tile rounded = to_tile(d_glimpse);
        float means[LANE_ROWS] = {};
        unroll<TILE_ELEMENTS>([&](int i) { means[lane_row(i)] = fmaf(rounded.values[i], state.attended.values[i], means[lane_row(i)]); });
        unroll<LANE_ROWS>([&](int row) { means[row] = warp_sum<QUAD>(means[row]); });

        Tile d_query = state.d_glimpse;
        for (int tile = 0; tile < rollouts.tile_count; tile++) {
            const uint32_t open = rollouts.open_mask(tile);
            Tile weights = compute_scores(queries, decoder.load_tile(head, tile, KEY, false), open);
            Tile d_scores = multiply_transposed(d_glimpse, decoder.load_tile(head, tile, VALUE, false));
            unroll<TILE_ELEMENTS>([&](int i) {
                weights.values[i] = open >> i & 1 ? fast_exp2(weights.values[i] - state.log_sum_exp[lane_row(i)]) : 0.0f;
                d_scores.values[i] = weights.values[i] * (d_scores.values[i] - means[lane_row(i)]) * SCORE_SCALE;
            });
            const Fragment factors = to_fragment(d_scores);
            mma(F16(), d_query, factors, decoder.load_tile(head, tile, KEY, true));
            add_to_nodes(transpose(factors), transposed_queries, tile, KEY, head);
            add_to_nodes(transpose(to_fragment(weights)), transposed_d_glimpse, tile, VALUE, head);
        }
        float* const gradient = rollouts.params.gradient;
        const float scale = rollouts.params.gradient_scale;
        add_to_rows({gradient + decoder.offset(rollouts.current[0], QUERY, head), gradient + decoder.offset(rollouts.current[1], QUERY, head)}, {scale, scale}, d_query);
        add_to_rows({gradient + decoder.offset(rollouts.context_node(0), CONTEXT, head), gradient + decoder.offset(rollouts.context_node(1), CONTEXT, head)},
                    {scale * rollouts.context_factor(0), scale * rollouts.context_factor(1)}, d_query);
    }
};

// In (0, 1).
DEVICE float draw_uniform(uint32_t seed, uint32_t step) {
    uint32_t bits = seed + step * 0x9e3779b9u;
    for (int round = 0; round < 2; round++) bits = (bits ^ bits >> 16) * 0x7feb352du;
    return (float(bits >> 9) + 0.5f) / (1 << 23);
}

struct IgnoreHead {
    DEVICE void operator()(int, const Tile&, const float (&)[LANE_ROWS]) const {}
};

}  // namespace attention_model

// A warp packs one head of 16 nodes. Rows past the last node are 0.
KERNEL(pack_decoder_cache, BLOCK, 1, attention_model::PackParams) {
    using namespace attention_model;
    const int tile_count = div_ceil(params.node_count, TILE), heads = params.cache.heads;
    const int tile = grid_warp() % tile_count, head = grid_warp() / tile_count % heads, instance = grid_warp() / tile_count / heads;
    if (instance >= params.instance_count) return;
    for (int part = KEY; part < PARTS; part++) {
        Fragment fragment;
        unroll<4>([&](int pair) {
            const int node = tile * TILE + tile_row(2 * pair);
            const int64_t row = int64_t(instance) * params.node_count + node;
            fragment.pairs[pair] = node < params.node_count ? load_pair(params.cache.rows + ((row * PARTS + part) * heads + head) * HEAD, pair) : 0;
        });
        Fragment* const packed = params.cache.tiles + (int64_t(grid_warp()) * PACKED_TILES + 2 * (part - KEY)) * WARP + lane_index();
        packed[0] = swap_middle_pairs(fragment), packed[WARP] = swap_middle_pairs(transpose(fragment));
    }
}

KERNEL(roll_out, attention_model::MAX_WARPS * WARP, 2, attention_model::Params) {
    using namespace attention_model;
    if (Rollouts::instance_of_warp(params) >= params.instance_count) return;
    Rollouts rollouts(params);
    Decoder decoder = {params.cache, rollouts, rollouts.shared_end()};
    const uint32_t seeds[LANE_ROWS] = {params.starts[2 * rollouts.index[0] + 1], params.starts[2 * rollouts.index[1] + 1]};
    const bool is_sampled = warp_ballot(seeds[0] || seeds[1]), is_writer = lane_index() % QUAD == 0;
    unroll<LANE_ROWS>([&](int row) {
        if (is_writer && !rollouts.is_repeat[row]) rollouts.trajectory(row)[0] = 1, rollouts.trajectory(row)[1] = rollouts.first[row];
    });
    for (int length = 1; length + 1 < params.trajectory_stride && rollouts.is_unfinished(); length++) {
        rollouts.update_open_masks();
        decoder.compute_glimpses(IgnoreHead());
        uint32_t best_nodes[LANE_ROWS], sampled_nodes[LANE_ROWS] = {NO_NODE, NO_NODE};
        float best_logits[LANE_ROWS], draws[LANE_ROWS] = {draw_uniform(seeds[0], length), draw_uniform(seeds[1], length)};
        decoder.normalize_logits(best_nodes, best_logits);
        if (is_sampled) decoder.sample_nodes(draws, sampled_nodes);
        unroll<LANE_ROWS>([&](int row) {
            const uint32_t node = lower(seeds[row] && sampled_nodes[row] != NO_NODE ? sampled_nodes[row] : best_nodes[row], uint32_t(params.node_count - 1));
            const bool is_skipped = node == best_nodes[row] && fast_exp2(best_logits[row] - decoder.log_sum_exp[row]) >= SKIP_PROBABILITY;
            if (is_writer && rollouts.unserved_count[row] > 0) {
                rollouts.trajectory(row)[0] = length + 1, rollouts.trajectory(row)[length + 1] = node | (is_skipped ? SKIP_GRADIENT : 0);
            }
            rollouts.visit(row, node);
        });
    }
}

// Replays the trajectories, and adds the gradient of each step's weighted log-probability and of the teacher's KL.
KERNEL(backpropagate_rollouts, attention_model::MAX_WARPS * WARP, 1, attention_model::Params) {
    using namespace attention_model;
    if (Rollouts::instance_of_warp(params) >= params.instance_count) return;
    Rollouts rollouts(params);
    Decoder teacher = {params.teacher, rollouts, rollouts.shared_end()}, decoder = {params.cache, rollouts, teacher.shared_end()};
    const Backward backward = {decoder};
    const bool has_teacher = params.teacher.rows;
    for (int index = 2; index < params.trajectory_stride && rollouts.is_unfinished(); index++) {
        uint32_t chosen[LANE_ROWS], unused_nodes[LANE_ROWS];
        float weights[LANE_ROWS], kl_weights[LANE_ROWS], unused_logits[LANE_ROWS];
        unroll<LANE_ROWS>([&](int row) {
            const bool is_active = rollouts.unserved_count[row] > 0;
            const uint32_t step = is_active ? rollouts.trajectory(row)[index] : 0;
            chosen[row] = step & ~SKIP_GRADIENT, kl_weights[row] = is_active ? params.teacher.kl_weight : 0.0f;
            weights[row] = is_active && (has_teacher || step == chosen[row]) ? params.weights[rollouts.index[row]] : 0.0f;
        });
        if (has_teacher || warp_ballot(weights[0] != 0 || weights[1] != 0)) {
            rollouts.update_open_masks();
            if (has_teacher) teacher.compute_glimpses(IgnoreHead()), teacher.normalize_logits(unused_nodes, unused_logits);
            decoder.compute_glimpses([&](int head, const Tile& attended, const float (&normalizers)[LANE_ROWS]) {
                backward.head_state(head) = {attended, {}, {normalizers[0], normalizers[1]}};
            });
            decoder.normalize_logits(unused_nodes, unused_logits);
            for (int tile = 0; tile < rollouts.tile_count; tile++) {
                Tile tanhs;
                const Tile taught = has_teacher ? teacher.compute_probabilities(tile, tanhs) : Tile{};
                Tile d_scores = decoder.compute_probabilities(tile, tanhs);
                unroll<TILE_ELEMENTS>([&](int i) {
                    const int row = lane_row(i);
                    const float probability = d_scores.values[i], is_chosen = uint32_t(tile * TILE + tile_column(i)) == chosen[row];
                    const float d_logit = weights[row] * (is_chosen - probability) + kl_weights[row] * (probability - taught.values[i]);
                    d_scores.values[i] = d_logit * CLIP * fmaf(-tanhs.values[i], tanhs.values[i], 1.0f);
                });
                backward.backpropagate_scores(tile, d_scores);
            }
            for (int head = 0; head < params.cache.heads; head++) backward.backpropagate_glimpse(head);
        }
        unroll<LANE_ROWS>([&](int row) { rollouts.visit(row, chosen[row]); });
    }
}
