// The operations of a tape, forward and backward. src/nn/cuda.rs has the same records, and sizes the grids.
// Values are F16, their gradients Bf16, and parameters and their gradients f32.
#pragma once
#include "gemm.cuh"
#include "softmax.cuh"

// y[rows, outputs] = x[rows, inputs] * weights, or a gradient of that.
template <class X, class Weights, class Y> struct LinearParams {
    X* x;
    Weights* weights;
    Y* y;
    // Either may be null.
    const float* bias;
    const F16* residual;
    int32_t rows, inputs, outputs, x_stride, relu, padding;
};
using ForwardParams = LinearParams<const F16, const float, F16>;
using InputGradientParams = LinearParams<Bf16, const float, const Bf16>;
using WeightGradientParams = LinearParams<const F16, float, const Bf16>;

KERNEL(linear_forward, BLOCK, 1, ForwardParams) {
    const GemmOperand<F16, true> x = {params.x, params.rows, params.x_stride};
    const GemmOperand<float, false> weights = {params.weights, params.outputs, params.outputs};
    if (grid_thread() / WARP >= tile_count(x, weights)) return;
    multiply<F16>(x, weights, grid_thread() / WARP, 0, params.inputs, [&](int64_t at, int column, F32x8 sums, int count) {
        if (params.bias) sums = sums + load(params.bias + column, count);
        if (params.residual) sums = sums + load(params.residual + at, count);
#pragma unroll
        for (int i = 0; i < VECTOR_LENGTH; i++) sums[i] = params.relu && sums[i] < 0 ? 0 : sums[i];
        store(params.y + at, sums, count);
    });
}

KERNEL(input_gradient, BLOCK, 1, InputGradientParams) {
    const GemmOperand<Bf16, true> d_y = {params.y, params.rows, params.outputs};
    const GemmOperand<float, true> weights = {params.weights, params.inputs, params.outputs};
    if (grid_thread() / WARP >= tile_count(d_y, weights)) return;
    multiply<Bf16>(d_y, weights, grid_thread() / WARP, 0, params.outputs,
                    [&](int64_t at, int, F32x8 sums, int count) { store(params.x + at, sums + load(params.x + at, count), count); });
}

// The result is small and the sum long, so each warp adds the share of a slab of rows.
KERNEL(weight_gradient, BLOCK, 1, WeightGradientParams) {
    constexpr int SPLIT_K_ROWS = 256;
    const GemmOperand<F16, false> x = {params.x, params.inputs, params.x_stride};
    const GemmOperand<Bf16, false> d_y = {params.y, params.outputs, params.outputs};
    const int warp = grid_thread() / WARP, tiles = tile_count(x, d_y), from = warp / tiles * SPLIT_K_ROWS;
    if (from >= params.rows) return;
    multiply<Bf16>(x, d_y, warp % tiles, from, lower(from + SPLIT_K_ROWS, params.rows), [&](int64_t at, int, F32x8 sums, int count) {
        float* const gradient = params.weights + at;
        if (is_whole(gradient, count)) return unroll<2>([&](int i) { atomic_add4(gradient + 4 * i, sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]); });
        unroll<VECTOR_LENGTH>([&](int i) {
            if (i < count) atomic_add(gradient + i, sums[i]);
        });
    });
}

// A thread takes one head of one row. Each matrix is [samples, rows, heads * HEAD].
struct AttentionParams {
    const F16 *queries, *keys, *values;
    F16* out;
    // The log2 of each query head's total weight.
    float* log_sum_exp;
    const Bf16* d_out;
    Bf16 *d_queries, *d_keys, *d_values;
    int32_t samples, query_rows, key_rows, heads;

    // For head number `own` among matrices of `own_rows`: the same head in row 0 of its sample, among those of `rows`.
    DEVICE int64_t first(int own, int own_rows, int rows) const { return int64_t(own / heads / own_rows) * rows * heads + own % heads; }

    // The weight of a key for a query, and the gradient of their product.
    DEVICE void pair(int64_t query, int64_t key, float& weight, float& d_product) const {
        const Head d_mix = Head::at(d_out + query * HEAD);
        weight = fast_exp2(Head::at(queries + query * HEAD).dot(Head::at(keys + key * HEAD)) * (SCORE_SCALE * LOG2_E) - log_sum_exp[query]);
        d_product = weight * SCORE_SCALE * (d_mix.dot(Head::at(values + key * HEAD)) - d_mix.dot(Head::at(out + query * HEAD)));
    }
};

KERNEL(attention_forward, BLOCK, 1, AttentionParams) {
    const int64_t query = grid_thread();
    if (query >= params.samples * params.query_rows * params.heads) return;
    const int64_t first = params.first(query, params.query_rows, params.key_rows) * HEAD;
    Softmax softmax;
    softmax.attend(Head::at(params.queries + query * HEAD), params.keys + first, params.values + first, params.key_rows, params.heads * HEAD);
    params.log_sum_exp[query] = softmax.highest + fast_log2(softmax.total);
    softmax.write(params.out + query * HEAD);
}

// The first threads take the queries and the rest the keys, so that no two add to one address.
KERNEL(attention_backward, BLOCK, 1, AttentionParams) {
    const int64_t query = grid_thread(), key = query - params.samples * params.query_rows * params.heads;
    float weight, d_product;
    if (key < 0) {
        Head d_query = Head::at(params.d_queries + query * HEAD);
        for (int64_t row = 0, other = params.first(query, params.query_rows, params.key_rows); row < params.key_rows; row++, other += params.heads) {
            params.pair(query, other, weight, d_product);
            d_query.add(d_product, Head::at(params.keys + other * HEAD));
        }
        d_query.write(params.d_queries + query * HEAD);
    } else if (key < params.samples * params.key_rows * params.heads) {
        Head d_key = Head::at(params.d_keys + key * HEAD), d_value = Head::at(params.d_values + key * HEAD);
        for (int64_t row = 0, other = params.first(key, params.key_rows, params.query_rows); row < params.query_rows; row++, other += params.heads) {
            params.pair(other, key, weight, d_product);
            d_key.add(d_product, Head::at(params.queries + other * HEAD));
            d_value.add(weight, Head::at(params.d_out + other * HEAD));
        }
        d_key.write(params.d_keys + key * HEAD), d_value.write(params.d_values + key * HEAD);
    }
}

// `length` numbers of each sample. A thread takes one vector.
template <class From, class To> struct StridedSliceParams {
    const From* from;
    To* to;
    int32_t samples, length, from_stride, to_stride;

    template <class Combine> DEVICE void update(Combine combine) const {
        const int vectors = div_ceil(length, VECTOR_LENGTH), offset = grid_thread() % vectors * VECTOR_LENGTH, count = length - offset;
        const int64_t sample = grid_thread() / vectors;
        if (sample >= samples) return;
        To* const own = to + sample * to_stride + offset;
        store(own, combine(load(from + sample * from_stride + offset, count), load(own, count)), count);
    }
};
using CopyParams = StridedSliceParams<F16, F16>;
using AddParams = StridedSliceParams<Bf16, Bf16>;
using NarrowParams = StridedSliceParams<float, Bf16>;
using GateParams = StridedSliceParams<F16, Bf16>;

KERNEL(copy_values, BLOCK, 1, CopyParams) {
    params.update([](F32x8 from, F32x8) { return from; });
}

KERNEL(add_gradients, BLOCK, 1, AddParams) {
    params.update([](F32x8 from, F32x8 to) { return from + to; });
}

KERNEL(narrow_gradients, BLOCK, 1, NarrowParams) {
    params.update([](F32x8 from, F32x8) { return from; });
}

KERNEL(backpropagate_relu, BLOCK, 1, GateParams) {
    params.update([](F32x8 out, F32x8 d_out) {
#pragma unroll
        for (int i = 0; i < VECTOR_LENGTH; i++) d_out[i] = out[i] > 0 ? d_out[i] : 0;
        return d_out;
    });
}

static_assert(sizeof(ForwardParams) == 64 && sizeof(AttentionParams) == 88 && sizeof(CopyParams) == 32);
