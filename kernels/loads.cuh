// The features about loads, stubs and the depot: the CUDA version of src/policy/local/loads.rs.
#pragma once
#include "shape.cuh"

DEVICE float apply_symlog(float x) { return copysignf(approximate_log2(fabsf(x) + 1.0f) * 0.5f, x); }

// What the open paths mean for the route being built. As it stands, it describes a TSP.
struct LoadFeatures {
    uint32_t goal = DESTINATION, nearest_stub = NO_KEY, stubs = 0, fitting_stubs = 0;
    int64_t total = 0, loose = 0;

    // The whole warp takes part.
    DEVICE void gather(const DecoderState& state) {
        int64_t goal_load = 0;
        for (int index = 1 + lane_index(); index < state.open_count; index += WARP) {
            const uint32_t end = state.open_ends[index];
            if (state.partners[end] > end) continue;
            const int64_t load = state.loads[end];
            total += load;
            if (!state.is_stub(end)) {
                loose += load;
                continue;
            }
            stubs++;
            nearest_stub = lower(nearest_stub, state.key(end));
            if (state.fits(end)) fitting_stubs++;
            if (state.fits(end) && load >= goal_load) goal_load = load, goal = end;
        }
        total = warp_sum(total), loose = warp_sum(loose), stubs = warp_sum(stubs), fitting_stubs = warp_sum(fitting_stubs);
        nearest_stub = warp_min(nearest_stub);
        goal = warp_max(goal_load == warp_max(goal_load) ? goal : DESTINATION);
    }

    DEVICE void summarise(const DecoderState& state, Frame frame, Row row) const {
        const int64_t load = total + (state.finished ? 0 : state.capacity - state.remaining_capacity);
        // An estimate from below, corrected by steps, because a 64-bit division is a slow call.
        int vehicles = higher(int(state.share(load) * 0.9999f), int(stubs + !state.finished + 1) / 2);
        while (int(state.share(load)) + 2 > vehicles && vehicles * state.capacity < load) vehicles++;
        const Vector depot = frame.locate(state, DESTINATION);
        row.push(state.finished);
        row.push(loose <= state.remaining_capacity - state.loads[goal]);
        row.push(goal != DESTINATION);
        row.push(state.share(state.remaining_capacity));
        row.push_compressed(depot);
        row.push_compressed(frame.locate(state, end_of(nearest_stub)));
        row.push(apply_symlog(state.customers(state.remaining_capacity)));
        row.push(apply_symlog(state.customers(state.remaining_capacity - state.loads[goal])));
        row.push(apply_symlog(state.customers(state.remaining_capacity - state.loads[end_of(nearest_stub)])));
        row.push(apply_symlog(state.customers(loose)));
        row.push(apply_symlog((float(vehicles) - state.share(load)) * state.customers_per_route));
        row.push(apply_symlog(state.customers_per_route));
        row.push(apply_symlog(state.share(load)));
        row.push(apply_symlog(stubs));
        row.push(apply_symlog(fitting_stubs));
        row.push(apply_symlog(fminf(length(depot), 1e4f)));
    }

    DEVICE void describe(const DecoderState& state, Frame frame, uint32_t entry, const NeighborFeatures& around, Row& row) const {
        const Vector here = frame.locate(state, entry), depot = frame.locate(state, DESTINATION);
        const float distance = length(here), radius = length(depot - here), own_radius = length(depot);
        row.push(compress(radius + own_radius - distance));
        row.push(clamp(divide(radius - own_radius, fmaxf(distance, 1e-6f)), -1.0f, 1.0f));
        row.push(divide(radius, radius + own_radius + 1e-6f) * 4.0f - 2.0f);

        const uint32_t first = end_of(around.nearest[0]), second = end_of(around.nearest[1]);
        const int64_t load = state.loads[entry], first_load = state.loads[first];
        const int64_t spare = state.remaining_capacity - load - (entry == goal ? 0 : state.loads[goal]);
        row.push(state.fits(entry));
        row.push(entry == goal);
        row.push(spare >= 0);
        row.push(state.is_stub(entry));
        row.push(state.is_stub(first));
        row.push(state.is_stub(second));
        row.push(state.share(load));
        row.push(state.share(state.remaining_capacity - load));
        row.push(apply_symlog(state.customers(load)));
        row.push(apply_symlog(state.customers(state.remaining_capacity - load)));
        row.push(apply_symlog(state.customers(spare)));
        row.push(apply_symlog(state.customers(first_load)));
        row.push(apply_symlog(state.customers(state.remaining_capacity - load - first_load)));
    }
};
