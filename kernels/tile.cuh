// Operations on a warp's 16 x 16 tiles, and the streaming softmax of attention on them.
#pragma once
#include "vector_io.cuh"

// The width of an attention head.
constexpr int HEAD = TILE;
// 1 / sqrt(HEAD)
constexpr float SCORE_SCALE = 0.25f;
constexpr float LOG2_E = 1.44269504f;
// Below any score, and finite, so that a row whose scores are all masked gives no NaN.
constexpr float MASKED = -1e30f;
// The lanes that share a tile's row. Each lane has two rows.
constexpr int QUAD = 4, LANE_ROWS = 2;

DEVICE int lane_row(int element) { return element / 2 % 2; }
DEVICE int tile_row(int element) { return lane_index() / QUAD + 8 * lane_row(element); }
DEVICE int tile_column(int element) { return lane_index() % QUAD * 2 + element % 2 + element / 4 * 8; }

// Calls visit(i) for i in 0..COUNT, unrolled, so that arrays indexed by i stay in registers.
template <int COUNT, class Visit> DEVICE void unroll(Visit visit) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) visit(i);
}

DEVICE Fragment to_fragment(const Tile& tile) {
    Fragment fragment;
    unroll<4>([&](int i) { fragment.pairs[i] = narrow(F16(), tile.values[2 * i], tile.values[2 * i + 1]); });
    return fragment;
}

DEVICE Tile to_tile(const Fragment& fragment) {
    Tile tile;
    unroll<TILE_ELEMENTS>([&](int i) { tile.values[i] = widen(F16{uint16_t(fragment.pairs[i / 2] >> i % 2 * 16)}); });
    return tile;
}

// The right operand of an mma is stored with its middle pairs swapped, so that it loads into the adjacent
// registers that each instruction needs.
DEVICE Fragment swap_middle_pairs(const Fragment& fragment) { return {{fragment.pairs[0], fragment.pairs[2], fragment.pairs[1], fragment.pairs[3]}}; }
DEVICE Fragment load_right_operand(const Fragment* from) { return swap_middle_pairs(load_constant(from)); }

// a * transpose(b)
DEVICE Tile multiply_transposed(const Fragment& a, const Fragment& b) {
    Tile product = {};
    mma(F16(), product, a, b);
    return product;
}

// For each of a lane's rows: the maximum score so far, and the sum of exp2(score - maximum) over the lane's columns.
struct StreamingSoftmax {
    float maximum[LANE_ROWS] = {MASKED, MASKED};
    float total[LANE_ROWS] = {0, 0};

    // Turns base-2 `scores` into weights, and scales `sums` to the new maximum. A fully masked tile counts
    // until the first unmasked score, which scales it to 0.
    DEVICE void add(Tile& scores, Tile& sums) {
        unroll<LANE_ROWS>([&](int row) {
            float* const own = scores.values + 2 * row;
            const float tile_maximum = warp_reduce<QUAD>(fmaxf(fmaxf(own[0], own[1]), fmaxf(own[4], own[5])), [](float a, float b) { return fmaxf(a, b); });
            const float new_maximum = fmaxf(maximum[row], tile_maximum), decay = fast_exp2(maximum[row] - new_maximum);
            maximum[row] = new_maximum, total[row] *= decay;
            unroll<4>([&](int i) {
                const int element = i % 2 + i / 2 * 4;
                total[row] += own[element] = fast_exp2(own[element] - new_maximum);
                sums.values[2 * row + element] *= decay;
            });
        });
    }

    // Divides `sums` by the rows' totals, and writes each row's log2 of the sum of exp2(score).
    DEVICE void finish(Tile& sums, float (&log_sum_exp)[LANE_ROWS]) const {
        unroll<LANE_ROWS>([&](int row) {
            const float sum = warp_sum<QUAD>(total[row]), inverse = fast_reciprocal(sum);
            log_sum_exp[row] = maximum[row] + fast_log2(sum);
            unroll<4>([&](int i) { sums.values[2 * row + i % 2 + i / 2 * 4] *= inverse; });
        });
    }
};

// The base-2 attention scores of 16 queries for 16 keys. Bit i of `mask` says whether element i is visible.
DEVICE Tile compute_scores(const Fragment& queries, const Fragment& keys, uint32_t mask) {
    Tile scores = multiply_transposed(queries, keys);
    unroll<TILE_ELEMENTS>([&](int i) { scores.values[i] = mask >> i & 1 ? scores.values[i] * (SCORE_SCALE * LOG2_E) : MASKED; });
    return scores;
}
