// The host version of kernels/warp.cuh: each thread is a fiber, and runs until it must wait for others.
#pragma once
#include <math.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

struct Kernel {
    const char* name;
    int max_threads;
    void (*run)(const void* params);
};
bool register_kernel(Kernel kernel);

#define DEVICE inline
#define DEVICE_NOINLINE inline
#define KERNEL(name, max_threads, min_blocks, Params)                                                                                         \
    void name(const Params& params);                                                                                                          \
    const bool name##_registered = register_kernel({#name, max_threads, [](const void* params) { name(*static_cast<const Params*>(params)); }}); \
    void name(const Params& params)

// What a process asked of the device. Instructions are counted once for each warp.
struct Counts {
    std::atomic<size_t> launches, streams, uploaded_bytes, downloaded_bytes;
    size_t mma_instructions, weight_loads;

    ~Counts() {
        if (!std::getenv("HOST_CUDA_COUNTS")) return;
        std::fprintf(stderr, R"({"launches":%zu,"streams":%zu,"uploaded_bytes":%zu,"downloaded_bytes":%zu,"mma_instructions":%zu,"weight_loads":%zu})" "\n",
                     +launches, +streams, +uploaded_bytes, +downloaded_bytes, mma_instructions, weight_loads);
    }
};
extern Counts counts;

int thread_index();
int block_threads();
int block_index();
char* shared_memory();
// Returns once every thread of the block has called it with the same `barrier_id` if that is positive,
// and otherwise every lane of the warp.
void wait_at_barrier(int barrier_id);
// Whether the test has removed the barriers of this function.
bool is_removed(const char* function);
// Whether the test has made the running kernel drop terms of its sums.
extern bool drops_terms;

// A warp's lanes leave values here for each other. Two buffers take turns, so that one wait serves an exchange.
struct ShuffleBuffer {
    uint32_t words[WARP];
    uint16_t rows[WARP][8];
    float a[TILE][TILE], b[TILE][TILE];
};
ShuffleBuffer& next_shuffle_buffer();

inline void barrier(const char* function = __builtin_FUNCTION(), int line = __builtin_LINE()) {
    if (!is_removed(function)) wait_at_barrier(line);
}

inline void warp_barrier(const char* function = __builtin_FUNCTION(), int line = __builtin_LINE()) {
    if (!is_removed(function)) wait_at_barrier(-line);
}

// Every lane's `value`.
inline const uint32_t* exchange_words(uint32_t value, int barrier_id) {
    ShuffleBuffer& buffer = next_shuffle_buffer();
    buffer.words[thread_index() % WARP] = value;
    wait_at_barrier(barrier_id);
    return buffer.words;
}

inline uint32_t shuffle(uint32_t value, int from) { return exchange_words(value, -__LINE__)[from % WARP]; }

inline uint32_t warp_ballot(bool predicate) {
    const uint32_t* const words = exchange_words(predicate, -__LINE__);
    uint32_t bits = 0;
    for (int lane = 0; lane < WARP; lane++) bits |= words[lane] << lane;
    return bits;
}

inline uint32_t warp_min(uint32_t value) {
    const uint32_t* const words = exchange_words(value, -__LINE__);
    for (int lane = 0; lane < WARP; lane++) value = words[lane] < value ? words[lane] : value;
    return value;
}

inline int count_ones(uint32_t bits) { return __builtin_popcount(bits); }
inline uint32_t atomic_add(uint32_t* counter, uint32_t amount) { return (*counter += amount) - amount; }
inline void atomic_add(float* sum, float term) { *sum += term; }
inline void atomic_max(uint64_t* maximum, uint64_t value) { *maximum = value > *maximum ? value : *maximum; }

inline void atomic_add4(float* sums, float a, float b, float c, float d) {
    if (uintptr_t(sums) % 16) std::abort();
    sums[0] += a, sums[1] += b, sums[2] += c, sums[3] += d;
}

inline void memory_fence() {}

// Blocks run one after the other, so a word that is 0 now would make a GPU wait for ever.
inline uint32_t wait_for_nonzero(const volatile uint32_t* word) {
    if (*word == 0) std::abort();
    return *word;
}

inline float fast_exp2(float x) { return exp2f(x); }
inline float fast_log2(float x) { return log2f(x); }
inline float fast_reciprocal(float x) { return 1 / x; }
inline float fast_sqrt(float x) { return sqrtf(x); }

// A faulty kernel drops one term in 61.
inline float multiply_add(float a, float b, float sum) {
    static unsigned count = 0;
    return drops_terms && ++count % 61 == 0 ? sum : fmaf(a, b, sum);
}
#define fmaf multiply_add

template <class To, class From> To cast_bits(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

inline uint32_t to_bits(float value) { return cast_bits<uint32_t>(value); }
inline float from_bits(uint32_t bits) { return cast_bits<float>(bits); }
inline float widen(F16 value) { return cast_bits<_Float16>(value); }
inline float widen(Bf16 value);

inline uint32_t narrow(F16, float low, float high) {
    return cast_bits<uint16_t>(_Float16(low)) | uint32_t(cast_bits<uint16_t>(_Float16(high))) << 16;
}

inline uint32_t narrow(Bf16, float low, float high) {
    const auto round = [](float value) { return value != value ? 0x7fffu : (to_bits(value) + 0x7fff + (to_bits(value) >> 16 & 1)) >> 16; };
    return round(low) | round(high) << 16;
}

// The layouts below are those of mma.m16n8k16, movmatrix and ldmatrix in the PTX manual.
inline int get_fragment_row(int element) { return thread_index() % WARP / 4 + element / 2 % 2 * 8; }
inline int get_fragment_column(int element) { return thread_index() % 4 * 2 + element % 2 + element / 4 * 8; }
inline uint16_t get_fragment_bits(const Fragment& fragment, int element) { return fragment.pairs[element / 2] >> element % 2 * 16; }

// A faulty kernel drops one of the 16 terms.
template <class Operand> __attribute__((noinline)) void mma(Operand, Tile& sums, const Fragment& a, const Fragment& b) {
    counts.mma_instructions += 2 * (thread_index() % WARP == 0);
    ShuffleBuffer& buffer = next_shuffle_buffer();
    for (int i = 0; i < TILE_ELEMENTS; i++) {
        buffer.a[get_fragment_row(i)][get_fragment_column(i)] = widen(Operand{get_fragment_bits(a, i)});
        buffer.b[get_fragment_row(i)][get_fragment_column(i)] = widen(Operand{get_fragment_bits(b, i)});
    }
    wait_at_barrier(-__LINE__);
    for (int k = drops_terms; k < TILE; k++) {
        for (int i = 0; i < TILE_ELEMENTS; i++) sums.values[i] += buffer.a[get_fragment_row(i)][k] * buffer.b[get_fragment_column(i)][k];
    }
}

__attribute__((noinline)) inline Fragment transpose(const Fragment& in) {
    ShuffleBuffer& buffer = next_shuffle_buffer();
    for (int i = 0; i < TILE_ELEMENTS; i++) buffer.a[get_fragment_row(i)][get_fragment_column(i)] = get_fragment_bits(in, i);
    wait_at_barrier(-__LINE__);
    Fragment out = {};
    for (int i = 0; i < TILE_ELEMENTS; i++) out.pairs[i / 2] |= uint32_t(buffer.a[get_fragment_column(i)][get_fragment_row(i)]) << i % 2 * 16;
    return out;
}

// Memory is read before the lanes wait, so that this cannot take the place of a missing barrier.
template <bool TRANSPOSE> __attribute__((noinline)) Fragment load_matrices(const void* row) {
    const int lane = thread_index() % WARP, group = lane / 4, pair = lane % 4 * 2;
    const Fragment own = *static_cast<const Fragment*>(row);
    ShuffleBuffer& buffer = next_shuffle_buffer();
    std::memcpy(buffer.rows[lane], &own, sizeof own);
    wait_at_barrier(-__LINE__);
    Fragment out;
    for (int i = 0; i < 4; i++) {
        const auto value = [&](int at) -> uint32_t { return TRANSPOSE ? buffer.rows[8 * i + at][group] : buffer.rows[8 * i + group][at]; };
        out.pairs[i] = value(pair) | value(pair + 1) << 16;
    }
    return out;
}

inline Fragment load_constant(const Fragment* from) { return counts.weight_loads += thread_index() % WARP == 0, *from; }
