// Instance normalisation: the CUDA version of src/nn/norm.rs. A thread takes one column of one sample.
#pragma once
#include "vector_io.cuh"

struct NormParams {
    // [samples, rows, columns], as are the output and both gradients.
    const F16* x;
    // The gains less 1, and then the biases.
    const float* parameters;
    // [samples, 2, columns]: the means, and then the inverse deviations.
    float* moments;
    F16* out;
    const Bf16* d_out;
    Bf16* d_x;
    // Null if the layer is frozen.
    float* d_parameters;
    int32_t samples, rows, columns, padding;

    DEVICE int sample() const { return grid_thread() / columns; }
    DEVICE int column() const { return grid_thread() % columns; }
    DEVICE float& moment(int which) const { return moments[(2 * sample() + which) * columns + column()]; }

    // Calls visit(index) for each entry of the thread's column.
    template <class Visit> DEVICE void each(Visit visit) const {
        for (int row = 0; row < rows; row++) visit((int64_t(sample()) * rows + row) * columns + column());
    }
};
static_assert(sizeof(NormParams) == 72);

KERNEL(norm_forward, BLOCK, 1, NormParams) {
    if (params.sample() >= params.samples) return;
    float mean = 0, variance = 0;
    params.each([&](int64_t at) { mean += widen(params.x[at]); });
    mean /= params.rows;
    params.each([&](int64_t at) { variance = fmaf(widen(params.x[at]) - mean, widen(params.x[at]) - mean, variance); });
    const float inverse = 1.0f / sqrtf(variance / params.rows + 1e-5f), scale = inverse * (params.parameters[params.column()] + 1);
    params.moment(0) = mean, params.moment(1) = inverse;
    params.each([&](int64_t at) { put(params.out + at, (widen(params.x[at]) - mean) * scale + params.parameters[params.columns + params.column()]); });
}

KERNEL(norm_backward, BLOCK, 1, NormParams) {
    if (params.sample() >= params.samples) return;
    const float mean = params.moment(0), inverse = params.moment(1), scale = inverse * (params.parameters[params.column()] + 1);
    const auto standard = [&](int64_t at) { return (widen(params.x[at]) - mean) * inverse; };
    const float row_fraction = 1.0f / params.rows;
    float d_gain = 0, d_bias = 0;
    params.each([&](int64_t at) { d_gain = fmaf(standard(at), widen(params.d_out[at]), d_gain), d_bias += widen(params.d_out[at]); });
    params.each([&](int64_t at) { put(params.d_x + at, widen(params.d_x[at]) + scale * (widen(params.d_out[at]) - (d_bias + standard(at) * d_gain) * row_fraction)); });
    if (!params.d_parameters) return;
    atomic_add(params.d_parameters + params.column(), d_gain);
    atomic_add(params.d_parameters + params.columns + params.column(), d_bias);
}
