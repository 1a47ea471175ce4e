// One head of attention for one query, by one thread, in f32: the CUDA version of src/nn/attention.rs.
#pragma once
#include "tile.cuh"

struct Head {
    F32x8 vectors[HEAD / VECTOR_LENGTH];

    template <class T> static DEVICE Head at(const T* from) { return {{load(from), load(from + VECTOR_LENGTH)}}; }
    template <class T> DEVICE void write(T* to) const { store(to, vectors[0]), store(to + VECTOR_LENGTH, vectors[1]); }
    DEVICE float& operator[](int index) { return vectors[index / VECTOR_LENGTH][index % VECTOR_LENGTH]; }
    DEVICE float operator[](int index) const { return vectors[index / VECTOR_LENGTH][index % VECTOR_LENGTH]; }

    DEVICE float dot(const Head& other) const {
        float sum = 0;
#pragma unroll
        for (int i = 0; i < HEAD; i++) sum = fmaf((*this)[i], other[i], sum);
        return sum;
    }

    DEVICE void scale(float factor) {
#pragma unroll
        for (int i = 0; i < HEAD; i++) (*this)[i] *= factor;
    }

    DEVICE void add(float weight, const Head& other) {
#pragma unroll
        for (int i = 0; i < HEAD; i++) (*this)[i] = fmaf(weight, other[i], (*this)[i]);
    }
};

// A streaming softmax: the values so far, weighted by exp2(score - highest), and the total of those weights.
struct Softmax {
    Head mix = {};
    float highest = -INFINITY, total = 0;

    // Takes in `count` keys and values that lie `stride` apart.
    DEVICE void attend(const Head& query, const F16* keys, const F16* values, int count, int stride) {
        for (int i = 0; i < count; i++) {
            const float score = query.dot(Head::at(keys + i * stride)) * (SCORE_SCALE * LOG2_E);
            if (score > highest) {
                const float decay = fast_exp2(highest - score);
                highest = score, total *= decay, mix.scale(decay);
            }
            const float weight = fast_exp2(score - highest);
            total += weight, mix.add(weight, Head::at(values + i * stride));
        }
    }

    template <class T> DEVICE void write(T* to) { mix.scale(1.0f / total), mix.write(to); }
};
