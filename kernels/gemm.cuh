// A tile of a matrix product by one warp on the tensor cores: the CUDA version of src/nn/matmul.rs.
#pragma once
#include "tile.cuh"

constexpr int TILE_ROWS = 32, TILE_COLUMNS = 64, TILE_DEPTH = 32;
// A warp's shared memory holds the operands' tiles, and then the sums. The padding spreads rows over the banks.
constexpr int SUMS_STRIDE = TILE_COLUMNS + VECTOR_LENGTH, PRODUCT_SHARED = TILE_ROWS * SUMS_STRIDE * sizeof(float);
static_assert(PRODUCT_SHARED == 9216);

// `lines` vectors of the product's depth: the rows of its left factor, or the columns of its right one.
// In memory a vector is consecutive if DEPTHWISE; otherwise the vectors' k-th entries are.
template <class T, bool DEPTHWISE> struct GemmOperand {
    const T* data;
    int lines, stride;

    // Copies LINES vectors from `line` on, at depths `from` to `to`, as they lie in memory. The rest is 0.
    template <int LINES, class Operand> DEVICE void stage(int line, int from, int to, Operand* tile) const {
        constexpr int INNER = DEPTHWISE ? TILE_DEPTH : LINES, VECTORS = LINES * TILE_DEPTH / VECTOR_LENGTH;
#pragma unroll 4
        for (int first = 0; first < VECTORS; first += WARP) {
            const int vector = first + lane_index(), outer = vector / (INNER / VECTOR_LENGTH), inner = vector % (INNER / VECTOR_LENGTH) * VECTOR_LENGTH;
            const int row = outer + (DEPTHWISE ? line : from), column = inner + (DEPTHWISE ? from : line);
            const int count = row < (DEPTHWISE ? lines : to) ? (DEPTHWISE ? to : lines) - column : 0;
            store(tile + outer * (INNER + VECTOR_LENGTH) + inner, load(data + int64_t(row) * stride + column, count));
        }
    }

    // 16 staged vectors at 16 depths, laid out as the left operand of an mma.
    template <int LINES, class Operand> DEVICE Fragment load_fragment(const Operand* tile, int line, int depth) const {
        const int lane = lane_index();
        line += lane / 8 % 2 * 8, depth += lane / 16 * 8;
        const int offset = DEPTHWISE ? (line + lane % 8) * (TILE_DEPTH + VECTOR_LENGTH) + depth : (depth + lane % 8) * (LINES + VECTOR_LENGTH) + line;
        return load_matrices<!DEPTHWISE>(tile + offset);
    }
};

template <class Left, class Right> DEVICE int tile_count(Left left, Right right) {
    return div_ceil(left.lines, TILE_ROWS) * div_ceil(right.lines, TILE_COLUMNS);
}

// Sums one tile over depths `from` to `to`, with factors rounded to Operand.
// Calls finish(offset in the row-major result, column, sums, columns left) for each vector of it.
template <class Operand, class Left, class Right, class Finish>
DEVICE void multiply(Left left, Right right, int tile, int from, int to, Finish finish) {
    constexpr int DOWN = TILE_ROWS / 16, ACROSS = TILE_COLUMNS / 16;
    const int lane = lane_index(), tiles_across = div_ceil(right.lines, TILE_COLUMNS);
    const int top = tile / tiles_across * TILE_ROWS, side = tile % tiles_across * TILE_COLUMNS;
    char* const scratch = shared_memory() + warp_index() * PRODUCT_SHARED;
    Operand* const left_tile = reinterpret_cast<Operand*>(scratch);
    Operand* const right_tile = left_tile + TILE_ROWS * (TILE_DEPTH + VECTOR_LENGTH);

    Tile sums[DOWN][ACROSS] = {};
    for (; from < to; from += TILE_DEPTH) {
        left.template stage<TILE_ROWS>(top, from, to, left_tile);
        right.template stage<TILE_COLUMNS>(side, from, to, right_tile);
        warp_barrier();
        for (int depth = 0; depth < lower(TILE_DEPTH, to - from); depth += 16) {
            Fragment a[DOWN];
#pragma unroll
            for (int i = 0; i < DOWN; i++) a[i] = left.template load_fragment<TILE_ROWS>(left_tile, 16 * i, depth);
#pragma unroll
            for (int j = 0; j < ACROSS; j++) {
                if (side + 16 * j >= right.lines) continue;
                const Fragment b = right.template load_fragment<TILE_COLUMNS>(right_tile, 16 * j, depth);
#pragma unroll
                for (int i = 0; i < DOWN; i++) mma(Operand(), sums[i][j], a[i], b);
            }
        }
        warp_barrier();
    }

    // Through shared memory, so that each lane gets whole vectors to write.
    float* const results = reinterpret_cast<float*>(scratch);
#pragma unroll
    for (int i = 0; i < DOWN * ACROSS * 8; i++) {
        const int down = i / (8 * ACROSS), across = i / 8 % ACROSS;
        results[(16 * down + tile_row(i % 8)) * SUMS_STRIDE + 16 * across + tile_column(i % 8)] = sums[down][across].values[i % 8];
    }
    warp_barrier();
    for (int vector = lane; vector < TILE_ROWS * TILE_COLUMNS / VECTOR_LENGTH; vector += WARP) {
        const int row = vector / (TILE_COLUMNS / VECTOR_LENGTH), inner = vector % (TILE_COLUMNS / VECTOR_LENGTH) * VECTOR_LENGTH, column = side + inner;
        if (top + row >= left.lines || column >= right.lines) continue;
        finish(int64_t(top + row) * right.lines + column, column, load(results + row * SUMS_STRIDE + inner), right.lines - column);
    }
    warp_barrier();
}
