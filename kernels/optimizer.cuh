// One step of Muon and AdamW: the CUDA version of src/nn/optimiser.rs. A block takes one parameter.
#pragma once
#include "gemm.cuh"

struct ParameterRecord {
    int32_t offset, rows, columns, hidden;
};

struct OptimizerParams {
    const ParameterRecord* parameters;
    const float* gradient;
    float *weights, *mean, *square, *average;
    // Four buffers laid out like the parameters, and then each parameter's squared gradient norm.
    float* scratch;
    int32_t count, length;
    // Adam's moments are divided by their shares, because they start from 0.
    float rate, average_share, mean_share, square_share;

    DEVICE float* norms() const { return scratch + 4 * int64_t(length); }
};
static_assert(sizeof(OptimizerParams) == 80);

DEVICE float squared_norm(const float* values, int count) {
    float sum = 0;
    for (int i = thread_index(); i < count; i += BLOCK) sum = fmaf(values[i], values[i], sum);
    return block_reduce(sum, [](float a, float b) { return a + b; });
}

KERNEL(gradient_norms, BLOCK, 1, OptimizerParams) {
    const ParameterRecord own = params.parameters[block_index()];
    const float sum = squared_norm(params.gradient + own.offset, own.rows * own.columns);
    if (thread_index() == 0) params.norms()[block_index()] = sum;
}

// out = left * right, by the whole block.
template <class Left, class Right> DEVICE void block_product(Left left, Right right, int depth, float* out) {
    for (int tile = warp_index(); tile < tile_count(left, right); tile += block_warps()) {
        multiply<F16>(left, right, tile, 0, depth, [&](int64_t at, int, F32x8 sums, int count) { store(out + at, sums, count); });
    }
    barrier();
}

// Five Newton-Schulz steps on the matrix at `scratch`. Returns where the result is.
DEVICE const float* orthogonalise(int rows, int columns, float* scratch, int64_t length) {
    using Rows = GemmOperand<float, true>;
    using Columns = GemmOperand<float, false>;
    float *x = scratch, *next = x + length, *gram = next + length, *factor = gram + length;
    const int side = lower(rows, columns);
    const bool wide = rows < columns;
    const float scale = 1.0f / (sqrtf(squared_norm(x, rows * columns)) + 1e-12f);
    for (int i = thread_index(); i < rows * columns; i += BLOCK) x[i] *= scale;
    barrier();
    for (int step = 0; step < 5; step++) {
        if (wide) block_product(Rows{x, side, columns}, Rows{x, side, columns}, columns, gram);
        else block_product(Columns{x, side, columns}, Columns{x, side, columns}, rows, gram);
        block_product(Rows{gram, side, side}, Columns{gram, side, side}, side, factor);
        for (int i = thread_index(); i < side * side; i += BLOCK) {
            factor[i] = -4.7750f * gram[i] + 2.0315f * factor[i] + (i % (side + 1) ? 0.0f : 3.4445f);
        }
        barrier();
        block_product(Rows{wide ? factor : x, rows, side}, Columns{wide ? x : factor, columns, columns}, side, next);
        float* const old = x;
        x = next, next = old;
    }
    return x;
}

KERNEL(optimize, BLOCK, 1, OptimizerParams) {
    constexpr float GRADIENT_NORM = 1, MOMENTUM = 0.95f, DECAY = 0.05f, FIRST = 0.9f, SECOND = 0.99f;
    const ParameterRecord own = params.parameters[block_index()];
    const int end = own.offset + own.rows * own.columns;
    float norm = 0;
    for (int i = 0; i < params.count; i++) norm += params.norms()[i];
    const float clip = fminf(GRADIENT_NORM / sqrtf(norm), 1.0f);

    for (int i = own.offset + thread_index(); i < end; i += BLOCK) {
        const float gradient = params.gradient[i] * clip;
        if (own.hidden) {
            params.mean[i] = MOMENTUM * params.mean[i] + gradient;
            params.scratch[i] = gradient + MOMENTUM * params.mean[i];
        } else {
            params.mean[i] = FIRST * params.mean[i] + (1 - FIRST) * gradient;
            params.square[i] = SECOND * params.square[i] + (1 - SECOND) * gradient * gradient;
            params.scratch[i] = params.mean[i] / params.mean_share / (sqrtf(params.square[i] / params.square_share) + 1e-7f);
        }
    }
    const float* update = params.scratch + own.offset;
    if (own.hidden) update = orthogonalise(own.rows, own.columns, params.scratch + own.offset, params.length);
    const float scale = own.hidden ? 0.2f * sqrtf(higher(own.rows, own.columns)) : 1.0f;
    for (int i = own.offset + thread_index(); i < end; i += BLOCK) {
        params.weights[i] -= params.rate * (scale * update[i - own.offset] + DECAY * params.weights[i]);
        params.average[i] += params.average_share * (params.weights[i] - params.average[i]);
    }
}
