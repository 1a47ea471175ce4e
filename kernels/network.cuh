// The layers of the cross-attention decoder for both presets: the CUDA version of src/policy/network.rs.
//
// A block keeps f16 activations in shared memory, and its warps divide each product among them. Each weight is
// loaded once for up to 48 rows, straight into registers. Sums are f32.
#pragma once
#include "tile.cuh"

// Added to a row's length, so that a fragment's rows fall in different banks.
constexpr int ROW_PADDING = 8;
// A warp takes up to MAX_ROW_TILES x COLUMN_TILES tiles of a product at a time.
constexpr int MAX_ROW_TILES = 3, COLUMN_TILES = 2;

// In shared memory.
struct Matrix {
    int byte_offset, rows, columns, stride;

    static DEVICE Matrix at(int byte_offset, int rows, int columns) { return {byte_offset, rows, columns, columns + ROW_PADDING}; }
    DEVICE F16* row(int index) const { return shared_array<F16>(byte_offset) + index * stride; }
    DEVICE int end() const { return byte_offset + rows * stride * int(sizeof(F16)); }
    DEVICE Matrix slice_rows(int first, int count) const { return {byte_offset + first * stride * int(sizeof(F16)), count, columns, stride}; }

    // The lane's address for `load_matrices` of the tile at `top` and column 0. Rows past the end repeat the last.
    DEVICE const F16* tile_address(int top) const { return row(lower(top + lane_index() % TILE, rows - 1)) + lane_index() / TILE * 8; }
    DEVICE Fragment load_tile(int top, int left) const { return load_matrices<false>(tile_address(top) + left); }
    DEVICE Fragment load_transposed_tile(int top, int left) const { return swap_middle_pairs(load_matrices<true>(tile_address(top) + left)); }

    DEVICE void store_tile(int top, int left, const Fragment& fragment) const {
        unroll<4>([&](int i) {
            if (top + tile_row(2 * i) < rows) *reinterpret_cast<uint32_t*>(row(top + tile_row(2 * i)) + left + tile_column(2 * i)) = fragment.pairs[i];
        });
    }

    // Calls visit(row, column) for each vector of 8 values, divided among the block.
    template <class Visit> DEVICE void for_each_vector(Visit visit) const {
        for (int first = thread_index() * VECTOR_LENGTH; first < rows * columns; first += block_threads() * VECTOR_LENGTH) {
            const int row = divide_small(first, columns);
            visit(row, first - row * columns);
        }
    }
};

DEVICE void copy_vector(F16* to, const F16* from) { *reinterpret_cast<Words*>(to) = *reinterpret_cast<const Words*>(from); }

// src/policy/cuda/weights.rs has the same record, and packs the weights.
struct Network {
    // For each linear map and each 16 of its outputs: a Fragment's worth of f32 biases for each lane, and then a
    // tile of the transposed weights for each 16 inputs.
    const Fragment* weights;
    int32_t width, layers, feed_forward, representatives, features, logits;
    // The feed-forward map is computed in chunks of this many hidden values.
    int32_t chunk;
    // In Fragments: where the first half layer begins, and the size of each. The logits' map follows the last.
    int32_t first_half_layer, half_layer_size, padding;

    // Even indices update the representatives, and odd ones the nodes.
    DEVICE const Fragment* half_layer(int index) const { return weights + first_half_layer + index * half_layer_size; }
};

// The maps of a half layer are the query, the key and value together, the output, and each chunk's up and down.
DEVICE int map_size(int inputs, int outputs) { return outputs / TILE * (inputs / TILE + 1) * WARP; }
DEVICE const Fragment* key_value_map(const Fragment* half_layer, int width) { return half_layer + map_size(width, width); }

enum Epilogue { STORE, STORE_RELU, ADD_TO_OUTPUT };

template <int ROW_TILES> DEVICE void multiply_tiles(Matrix x, const Fragment* map, Matrix out, int top, int left, Epilogue epilogue) {
    // The steps of depth by which the weights' loads run ahead of their use.
    constexpr int PREFETCH = ROW_TILES > 2 ? 2 : 4;
    const int depth = uint32_t(x.columns) / TILE;
    // Where the lane's weights begin in the map.
    uint32_t columns[COLUMN_TILES];
    Fragment weights[PREFETCH][COLUMN_TILES];
    Tile sums[ROW_TILES][COLUMN_TILES];
    unroll<COLUMN_TILES>([&](int j) {
        columns[j] = lower(left / TILE + j, out.columns / TILE - 1) * (depth + 1) * WARP + lane_index();
        const Fragment biases = load_constant(map + columns[j]);
        unroll<PREFETCH>([&](int k) { weights[k][j] = load_right_operand(map + (columns[j] + lower(k + 1, depth) * WARP)); });
        unroll<ROW_TILES * TILE_ELEMENTS>([&](int i) { sums[i / TILE_ELEMENTS][j].values[i % TILE_ELEMENTS] = from_bits(biases.pairs[i % 2 + i % TILE_ELEMENTS / 4 * 2]); });
    });
    const F16* rows[ROW_TILES];
    unroll<ROW_TILES>([&](int i) { rows[i] = x.tile_address(top + i * TILE); });
#pragma unroll 1
    for (int first = 0; first < depth; first += PREFETCH) {
        unroll<PREFETCH>([&](int k) {
            if (k > 0 && first + k >= depth) return;
            unroll<ROW_TILES>([&](int i) {
                const Fragment inputs = load_matrices<false>(rows[i] + (first + k) * TILE);
                unroll<COLUMN_TILES>([&](int j) { mma(F16(), sums[i][j], inputs, weights[k][j]); });
            });
            if (first + k + PREFETCH < depth) unroll<COLUMN_TILES>([&](int j) { weights[k][j] = load_right_operand(map + (columns[j] + (first + k + PREFETCH + 1) * WARP)); });
        });
    }
    unroll<COLUMN_TILES>([&](int j) {
        const int column = left + j * TILE;
        if (column >= out.columns) return;
        if (epilogue == ADD_TO_OUTPUT) {
            unroll<ROW_TILES>([&](int i) {
                const Tile residual = to_tile(out.load_tile(top + i * TILE, column));
                unroll<TILE_ELEMENTS>([&](int e) { sums[i][j].values[e] += residual.values[e]; });
            });
            warp_barrier();
        } else if (epilogue == STORE_RELU) {
            unroll<ROW_TILES>([&](int i) { unroll<TILE_ELEMENTS>([&](int e) { sums[i][j].values[e] = fmaxf(sums[i][j].values[e], 0.0f); }); });
        }
        unroll<ROW_TILES>([&](int i) { out.store_tile(top + i * TILE, column, to_fragment(sums[i][j])); });
    });
}

// out = x * weights + bias, where `out` is from `Matrix::at`, has the rows of `x` and does not overlap it. No barrier follows. With `from_last_warp`, the work
// goes to the warps in reverse, so that two small products run side by side.
DEVICE_NOINLINE void apply_linear(Matrix x, const Fragment* map, Matrix out, Epilogue epilogue, bool from_last_warp = false) {
    out.rows = x.rows, out.stride = out.columns + ROW_PADDING;
    const int row_tiles = div_ceil(x.rows, TILE), column_groups = div_ceil(out.columns, COLUMN_TILES * TILE);
    const int row_groups = higher(div_ceil(row_tiles, MAX_ROW_TILES), lower(row_tiles, divide_small(block_warps(), column_groups)));
    const int group_tiles = divide_small(row_tiles + row_groups - 1, row_groups);
    for (int item = from_last_warp ? block_warps() - 1 - warp_index() : warp_index(); item < row_groups * column_groups; item += block_warps()) {
        const int row_group = divide_small(item, column_groups), first_tile = row_group * group_tiles;
        const int top = first_tile * TILE, left = (item - row_group * column_groups) * COLUMN_TILES * TILE;
        const int count = lower(group_tiles, row_tiles - first_tile);
        if (count == 3) multiply_tiles<3>(x, map, out, top, left, epilogue);
        else if (count == 2) multiply_tiles<2>(x, map, out, top, left, epilogue);
        else if (count == 1) multiply_tiles<1>(x, map, out, top, left, epilogue);
    }
}

// Attention within each of `group_count` equal groups of rows, which overwrites the queries. `context` has each
// row's key and then its value. If `log_sum_exp` is not null, it gets the base-2 normaliser of each row and head.
DEVICE_NOINLINE void apply_attention(Matrix queries, Matrix context, int group_count, float* log_sum_exp = nullptr) {
    const int heads = queries.columns / HEAD, query_rows = divide_small(queries.rows, group_count), key_rows = divide_small(context.rows, group_count);
    const int query_tiles = div_ceil(query_rows, TILE);
    for (int item = warp_index(); item < group_count * query_tiles * heads; item += block_warps()) {
        const int tile = divide_small(item, heads), head = item - tile * heads;
        const int group = divide_small(tile, query_tiles), top = (tile - group * query_tiles) * TILE;
        const Matrix group_queries = queries.slice_rows(group * query_rows, query_rows), keys = context.slice_rows(group * key_rows, key_rows);
        const Fragment query = group_queries.load_tile(top, head * HEAD);
        StreamingSoftmax softmax;
        Tile sums = {};
        for (int first = 0; first < keys.rows; first += TILE) {
            uint32_t mask = 0;
            unroll<TILE_ELEMENTS>([&](int i) { mask |= uint32_t(first + tile_column(i) < keys.rows) << i; });
            Tile weights = compute_scores(query, keys.load_tile(first, head * HEAD), mask);
            softmax.add(weights, sums);
            mma(F16(), sums, to_fragment(weights), keys.load_transposed_tile(first, queries.columns + head * HEAD));
        }
        float normalizers[LANE_ROWS];
        softmax.finish(sums, normalizers);
        warp_barrier();
        group_queries.store_tile(top, head * HEAD, to_fragment(sums));
        unroll<LANE_ROWS>([&](int row) {
            const int index = top + tile_row(2 * row);
            if (log_sum_exp && lane_index() % QUAD == 0 && index < group_queries.rows) log_sum_exp[(group * query_rows + index) * heads + head] = normalizers[row];
        });
    }
    barrier();
}

// x += output(attended); x += FF(x). Uses the shared memory from `attended` on: a matrix of `chunk` columns, and
// before it one of x's shape if there are several chunks.
DEVICE void finish_half_layer(const Network& network, const Fragment* half_layer, Matrix attended, Matrix x) {
    const int width = network.width;
    const Fragment* map = half_layer + map_size(width, 3 * width);
    apply_linear(attended, map, x, ADD_TO_OUTPUT);
    map += map_size(width, width);
    barrier();
    const bool is_chunked = network.chunk < network.feed_forward;
    const Matrix input = is_chunked ? attended : x;
    if (is_chunked) {
        x.for_each_vector([&](int row, int column) { copy_vector(input.row(row) + column, x.row(row) + column); });
        barrier();
    }
    for (int first = 0; first < network.feed_forward; first += network.chunk) {
        const Matrix hidden = Matrix::at(is_chunked ? attended.end() : attended.byte_offset, x.rows, lower(network.chunk, network.feed_forward - first));
        apply_linear(input, map, hidden, STORE_RELU);
        map += map_size(width, hidden.columns);
        barrier();
        apply_linear(hidden, map, x, ADD_TO_OUTPUT);
        map += map_size(hidden.columns, width);
        barrier();
    }
}

// Row i of the result has the logits of row i of `h` in its first columns.
DEVICE Matrix compute_logits(const Network& network, Matrix h, int scratch_offset) {
    const Matrix logits = Matrix::at(scratch_offset, h.rows, TILE);
    apply_linear(h, network.half_layer(2 * network.layers), logits, STORE);
    barrier();
    return logits;
}
