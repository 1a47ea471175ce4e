// All that the kernels need of the hardware. The tests substitute a host version.
#pragma once
#include <stdint.h>
#include <string.h>

constexpr int WARP = 32, BLOCK = 4 * WARP;

// 16-bit floats: IEEE's for values, and bfloat16, which has an f32's range, for gradients.
struct F16 {
    uint16_t bits;
};
struct Bf16 {
    uint16_t bits;
};

// A 16 x 16 matrix spread over a warp, in the layout of mma.m16n8k16. Element i of a lane is in row
// `tile_row(i)` and column `tile_column(i)`. A Tile holds f32 values, and a Fragment pairs of 16-bit values.
constexpr int TILE = 16, TILE_ELEMENTS = 8;
struct alignas(16) Tile {
    float values[TILE_ELEMENTS];
};
struct alignas(16) Fragment {
    uint32_t pairs[TILE_ELEMENTS / 2];
};

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define DEVICE __device__ __forceinline__
// For a function with many callers, whose copies would overflow the instruction cache.
#define DEVICE_NOINLINE __device__ __noinline__
// A kernel's one argument is `params`. Its registers are limited so that `min_blocks` fit a multiprocessor.
#define KERNEL(name, max_threads, min_blocks, Params) \
    extern "C" __global__ __launch_bounds__(max_threads, min_blocks) void name(const __grid_constant__ Params params)

constexpr uint32_t ALL_LANES = 0xffffffff;

DEVICE int thread_index() { return threadIdx.x; }
DEVICE int block_threads() { return blockDim.x; }
DEVICE int block_index() { return blockIdx.x; }
DEVICE void barrier() { __syncthreads(); }
DEVICE void warp_barrier() { __syncwarp(); }
DEVICE uint32_t shuffle(uint32_t value, int from) { return __shfl_sync(ALL_LANES, value, from); }
DEVICE uint32_t warp_ballot(bool predicate) { return __ballot_sync(ALL_LANES, predicate); }
DEVICE uint32_t warp_min(uint32_t value) { return __reduce_min_sync(ALL_LANES, value); }
DEVICE int count_ones(uint32_t bits) { return __popc(bits); }
DEVICE uint32_t to_bits(float value) { return __float_as_uint(value); }
DEVICE float from_bits(uint32_t bits) { return __uint_as_float(bits); }
DEVICE float widen(F16 value) { return __half2float(__ushort_as_half(value.bits)); }

DEVICE uint32_t atomic_add(uint32_t* counter, uint32_t amount) { return atomicAdd(counter, amount); }
DEVICE void atomic_add(float* sum, float term) { atomicAdd(sum, term); }
DEVICE void atomic_max(uint64_t* maximum, uint64_t value) { atomicMax(reinterpret_cast<unsigned long long*>(maximum), value); }

// `sums` must be in global memory, at a multiple of 16 bytes.
DEVICE void atomic_add4(float* sums, float a, float b, float c, float d) {
#if __CUDA_ARCH__ >= 900 && (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 1)
    asm volatile("red.global.add.v4.f32 [%0], {%1,%2,%3,%4};" ::"l"(sums), "f"(a), "f"(b), "f"(c), "f"(d) : "memory");
#else
    atomicAdd(sums, a), atomicAdd(sums + 1, b), atomicAdd(sums + 2, c), atomicAdd(sums + 3, d);
#endif
}

// Between a barrier and an atomic operation, it passes a block's writes to the block that sees the operation.
DEVICE void memory_fence() { __threadfence(); }

// Returns the word once another block has made it nonzero.
DEVICE uint32_t wait_for_nonzero(const volatile uint32_t* word) {
    uint32_t value;
    while ((value = *word) == 0) __nanosleep(100);
    return value;
}

#define APPROXIMATE(name, instruction)                           \
    DEVICE float name(float x) {                                 \
        asm(instruction ".approx.ftz.f32 %0, %0;" : "+f"(x));    \
        return x;                                                \
    }
APPROXIMATE(fast_exp2, "ex2")
APPROXIMATE(fast_log2, "lg2")
APPROXIMATE(fast_reciprocal, "rcp")
APPROXIMATE(fast_sqrt, "sqrt")

DEVICE char* shared_memory() {
    extern __shared__ __align__(16) char memory[];
    return memory;
}

// Both round to the nearest even value, and keep a NaN.
DEVICE uint32_t narrow(F16, float low, float high) {
    __half2 pair = __floats2half2_rn(low, high);
    return *reinterpret_cast<uint32_t*>(&pair);
}
DEVICE uint32_t narrow(Bf16, float low, float high) {
    __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return *reinterpret_cast<uint32_t*>(&pair);
}

// sums += a * transpose(b)
#define MMA(Operand, type)                                                                                     \
    DEVICE void mma(Operand, Tile& sums, const Fragment& a, const Fragment& b) {                               \
        _Pragma("unroll") for (int half = 0; half < 2; half++) {                                               \
            float* const out = sums.values + 4 * half;                                                         \
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                        \
                         "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                               \
                         : "+f"(out[0]), "+f"(out[1]), "+f"(out[2]), "+f"(out[3])                              \
                         : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]),                 \
                           "r"(b.pairs[half]), "r"(b.pairs[half + 2]));                                        \
        }                                                                                                      \
    }
MMA(F16, "f16")
MMA(Bf16, "bf16")

DEVICE Fragment transpose(const Fragment& in) {
    Fragment out;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(out.pairs[i]) : "r"(in.pairs[i / 2 + i % 2 * 2]));
    }
    return out;
}

// Four 8 x 8 matrices of 16-bit values from shared memory. Lane 8i + j points to row j of matrix i.
template <bool TRANSPOSE> DEVICE Fragment load_matrices(const void* row) {
    const uint32_t address = __cvta_generic_to_shared(row);
    Fragment out;
    if (TRANSPOSE) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(out.pairs[0]), "=r"(out.pairs[1]), "=r"(out.pairs[2]), "=r"(out.pairs[3]) : "r"(address) : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(out.pairs[0]), "=r"(out.pairs[1]), "=r"(out.pairs[2]), "=r"(out.pairs[3]) : "r"(address) : "memory");
    }
    return out;
}

// From global memory that no running kernel writes.
DEVICE Fragment load_constant(const Fragment* from) {
    const uint4 words = __ldg(reinterpret_cast<const uint4*>(from));
    return {{words.x, words.y, words.z, words.w}};
}
#else
#include "host_warp.h"
#endif

DEVICE int lane_index() { return uint32_t(thread_index()) % WARP; }
DEVICE int warp_index() { return uint32_t(thread_index()) / WARP; }
DEVICE int block_warps() { return uint32_t(block_threads()) / WARP; }
DEVICE int grid_thread() { return block_index() * block_threads() + thread_index(); }
template <class T> DEVICE T* shared_array(int byte_offset) { return reinterpret_cast<T*>(shared_memory() + byte_offset); }

DEVICE float shuffle(float value, int from) { return from_bits(shuffle(to_bits(value), from)); }

DEVICE int64_t shuffle(int64_t value, int from) {
    uint64_t high = shuffle(uint32_t(uint64_t(value) >> 32), from);
    return int64_t(high << 32 | shuffle(uint32_t(value), from));
}

DEVICE double shuffle(double value, int from) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits = shuffle(bits, from);
    memcpy(&value, &bits, sizeof bits);
    return value;
}

// Over each aligned group of LANES lanes. Every lane gets its group's result.
template <int LANES = WARP, class T, class Combine> DEVICE T warp_reduce(T value, Combine combine) {
#pragma unroll
    for (int offset = LANES / 2; offset > 0; offset /= 2) value = combine(value, shuffle(value, lane_index() ^ offset));
    return value;
}

// Every thread gets the result. Uses the first bytes of the shared memory.
template <class T, class Combine> DEVICE T block_reduce(T value, Combine combine) {
    T* const warps = shared_array<T>(0);
    value = warp_reduce(value, combine);
    if (lane_index() == 0) warps[warp_index()] = value;
    barrier();
    value = warps[0];
    for (int warp = 1; warp < block_warps(); warp++) value = combine(value, warps[warp]);
    barrier();
    return value;
}

template <class T> DEVICE T lower(T a, T b) { return b < a ? b : a; }
template <class T> DEVICE T higher(T a, T b) { return a < b ? b : a; }
template <int LANES = WARP, class T> DEVICE T warp_sum(T value) { return warp_reduce<LANES>(value, [](T a, T b) { return T(a + b); }); }
template <int LANES = WARP, class T> DEVICE T warp_max(T value) { return warp_reduce<LANES>(value, [](T a, T b) { return higher(a, b); }); }
DEVICE int div_ceil(int count, int size) { return uint32_t(count + size - 1) / uint32_t(size); }

// Exact for a count below a million, with half the latency of an integer division.
DEVICE int divide_small(int count, int size) { return int((count + 0.5f) * fast_reciprocal(size)); }

// The bits of a float, made to order as it does, and never 0.
DEVICE uint32_t rank_of(float value) {
    const uint32_t bits = to_bits(value);
    return higher(bits >> 31 ? ~bits : bits | 1u << 31, 1u);
}
