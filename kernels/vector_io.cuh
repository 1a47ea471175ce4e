// Moving eight consecutive numbers at once between memory of any precision and f32 registers.
#pragma once
#include <math.h>

#include "warp.cuh"

constexpr int VECTOR_LENGTH = 8;

struct alignas(16) F32x8 {
    float values[VECTOR_LENGTH];

    DEVICE float& operator[](int index) { return values[index]; }
    DEVICE float operator[](int index) const { return values[index]; }
};

struct alignas(16) Words {
    uint32_t pairs[VECTOR_LENGTH / 2];
};

DEVICE float widen(float value) { return value; }
DEVICE float widen(Bf16 value) { return from_bits(uint32_t(value.bits) << 16); }
DEVICE void put(float* to, float value) { *to = value; }
template <class T> DEVICE void put(T* to, float value) { to->bits = uint16_t(narrow(T(), value, 0)); }

// These four need an address that is a multiple of 16.
DEVICE F32x8 load(const float* from) { return *reinterpret_cast<const F32x8*>(from); }
DEVICE void store(float* to, const F32x8& vector) { *reinterpret_cast<F32x8*>(to) = vector; }

template <class T> DEVICE F32x8 load(const T* from) {
    const Words words = *reinterpret_cast<const Words*>(from);
    F32x8 vector;
#pragma unroll
    for (int i = 0; i < VECTOR_LENGTH; i++) vector[i] = widen(T{uint16_t(words.pairs[i / 2] >> i % 2 * 16)});
    return vector;
}

template <class T> DEVICE void store(T* to, const F32x8& vector) {
    Words words;
#pragma unroll
    for (int i = 0; i < VECTOR_LENGTH / 2; i++) words.pairs[i] = narrow(T(), vector[2 * i], vector[2 * i + 1]);
    *reinterpret_cast<Words*>(to) = words;
}

DEVICE bool is_whole(const void* address, int count) { return count >= VECTOR_LENGTH && uintptr_t(address) % 16 == 0; }

// At any address, and only the first `count` numbers, if that is fewer. The rest are 0.
template <class T> DEVICE F32x8 load(const T* from, int count) {
    if (is_whole(from, count)) return load(from);
    F32x8 vector;
#pragma unroll
    for (int i = 0; i < VECTOR_LENGTH; i++) vector[i] = i < count ? widen(from[i]) : 0.0f;
    return vector;
}

template <class T> DEVICE void store(T* to, const F32x8& vector, int count) {
    if (is_whole(to, count)) return store(to, vector);
#pragma unroll
    for (int i = 0; i < VECTOR_LENGTH; i++) {
        if (i < count) put(to + i, vector[i]);
    }
}

DEVICE F32x8 operator+(F32x8 a, const F32x8& b) {
#pragma unroll
    for (int i = 0; i < VECTOR_LENGTH; i++) a[i] += b[i];
    return a;
}
