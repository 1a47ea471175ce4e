#!/usr/bin/env bash
# Checks and times lsolve on a GPU, beside the same machine's CPU cores, and writes a Markdown report.
# It needs no network and no other file, ends within five minutes, and goes on after a failure.
#
#     benches/gpu.sh [LSOLVE [REPORT]]
#
# INSTANCE names a large TSP to use in place of a generated one. SCALE=rehearsal shrinks every job for the mock driver.
set -uo pipefail
benches=$(dirname "$(realpath "$0")")
lsolve=$(realpath "${1:-target/release/lsolve}")
report=$(realpath "${2:-gpu-report.md}")
instance=${INSTANCE:+$(realpath "$INSTANCE")}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit 1

readonly DEADLINE_SECONDS=290
nodes=100000 iterations=50 long_iterations=1000 set_count=10000 set_size=100
sit="--count 256 --batch 8192" paper="--size 1000 --count 4 --batch 256" rl="--size 50 --batch 512 --rollouts 50 --steps 20"
tiny="--width 16 --layers 1 --feed-forward 16"
compact_model="" small_model=""
if [ "${SCALE:-}" = rehearsal ]; then
    nodes=20 iterations=1 long_iterations=2 set_count=2 set_size=5
    sit="$tiny --size 8 --count 2 --batch 16" rl="$tiny --size 4 --batch 2 --steps 1"
    paper="$sit --representatives 2"
    compact_model="--model sit-cpu" small_model="--model rl-cpu"
fi
failure_count=0

# run_limited SECONDS COMMAND...: writes the files `stdout` and `stderr`, and sets `elapsed`.
run_limited() {
    local limit=$((DEADLINE_SECONDS - SECONDS)) started=$EPOCHREALTIME status=124
    limit=$((limit < $1 ? limit : $1))
    : >stdout
    echo "the script's deadline has passed" >stderr
    if [ "$limit" -gt 0 ]; then
        timeout --signal KILL "$limit" "${@:2}" >stdout 2>stderr
        status=$?
    fi
    elapsed=$(awk "BEGIN { printf \"%.2f\", $EPOCHREALTIME - $started }")
    [ "$status" -eq 0 ] && return
    failure_count=$((failure_count + 1))
    echo "**failed** with status $status: $(tail -n 1 stderr | tr '|' ' ')" >failure
    return 1
}

# get_field KEY: each of the key's values in the last command's JSON.
get_field() { grep -o "\"$1\":[^,}]*" stdout | cut -d: -f2; }

format_cost() { echo "$elapsed s; cost $(get_field cost | head -n 1) from $(get_field initial_cost | head -n 1)"; }

# After the first round, which has the start-up and the warm-up.
format_sample_rate() {
    paste <(get_field samples) <(grep -o '"rounds":\[[^]]*' stdout | grep -o '"seconds":[^,]*' | cut -d: -f2) |
        awk 'NR == 1 { samples = $1; seconds = $2 } END { printf "%.0f samples a second", ($1 - samples) / ($2 - seconds) }'
}

# add_timing TITLE FORMAT_FUNCTION DEVICES ARGUMENTS...: a table row. DEVICE in an argument becomes the device's name.
add_timing() {
    local row="| $1 |" arguments=("${@:4}")
    for device in cuda cpu; do
        if [[ $3 != *$device* ]]; then
            row+=" - |"
        elif run_limited 45 "$lsolve" "${arguments[@]//DEVICE/$device}" --device "$device" --json --quiet; then
            row+=" $($2) |"
        else
            row+=" $(cat failure) |"
        fi
    done
    echo "$row"
}

# add_tool_output TITLE TOOL FILTER ARGUMENTS...: the lines of the tool's output that match FILTER.
add_tool_output() {
    printf '\n## %s\n\n' "$1"
    command -v "$2" >/dev/null && [ "${SCALE:-}" != rehearsal ] || { echo "$2 was not run." && return; }
    run_limited 25 "$2" "${@:4}" || cat failure
    grep -E "$3" stdout | sed 's/^/    /'
}

write_report() {
    printf '# %s\n\n' "$("$lsolve" --version)"
    grep -m 1 'model name' /proc/cpuinfo | cut -d: -f2
    nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null
    "$lsolve" generate -q --problem tsp --distribution uniform --size "$nodes" -o large.tsp
    "$lsolve" generate -q --problem cvrp --distribution uniform --size "$nodes" -o large.vrp
    "$lsolve" generate -q --problem tsp --distribution uniform --size "$set_size" --count "$set_count" -o set
    "$lsolve" generate -q --problem cvrp --size "$((nodes < 200 ? nodes : 200))" -o small.vrp
    "$lsolve" generate -q --problem cvrp --size "$set_size" -o single.vrp
    local tsp=${instance:-large.tsp}

    printf '\n## Whole commands\n\n| Work | GPU | CPU |\n|---|---|---|\n'
    add_timing "train-sit $sit" format_sample_rate "cuda cpu" train-sit --problem tsp $sit --rounds 3 -o sit-DEVICE
    add_timing "train-rl $rl" format_sample_rate "cuda cpu" train-rl --problem tsp $rl --rounds 3 -o rl-DEVICE
    add_timing "reconstruct, TSP, start only" format_cost "cuda cpu" reconstruct "$tsp" $compact_model --iters 0
    add_timing "reconstruct, TSP, $iterations iterations" format_cost "cuda cpu" reconstruct "$tsp" $compact_model --iters "$iterations"
    add_timing "reconstruct, TSP, $long_iterations iterations" format_cost cuda reconstruct "$tsp" $compact_model --iters "$long_iterations"
    add_timing "reconstruct, CVRP, $iterations iterations" format_cost "cuda cpu" reconstruct large.vrp --iters "$iterations"
    run_limited 20 "$lsolve" train-sit --problem tsp --preset paper $paper --rounds 1 --device cuda -o paper
    add_timing "reconstruct, TSP, paper preset after one round of training, $iterations iterations" format_cost cuda \
        reconstruct "$tsp" --model paper --iters "$iterations"
    add_timing "construct, $set_count TSPs of $set_size nodes, all starts" format_cost "cuda cpu" construct set $small_model

    printf '\n## devices --check\n\n'
    run_limited 60 "$lsolve" devices --check $compact_model || cat failure
    cat stdout

    printf '\n## Eager PyTorch\n\n'
    if python3 -c 'import torch' 2>/dev/null; then
        run_limited 45 python3 "$benches/eager.py" --nodes "$nodes" --instances "$set_count" || cat failure
        cat stdout
    else
        echo "PyTorch is not installed."
    fi

    # Together, these launch every kernel.
    local short_jobs="$lsolve reconstruct -q small.vrp --iters 1 --device cuda &&
        $lsolve train-sit -q --problem cvrp --preset paper $tiny --size 12 --count 2 --batch 16 --rounds 1 --device cuda --overwrite -o checked &&
        $lsolve train-rl -q --problem cvrp $tiny --size 20 --split-deliveries --batch 2 --steps 1 --rounds 1 --device cuda --overwrite -o checked-rl"
    for tool in memcheck racecheck; do
        add_tool_output "compute-sanitizer, $tool" compute-sanitizer SUMMARY --tool "$tool" --error-exitcode 1 --target-processes all sh -c "$short_jobs"
    done
    add_tool_output "Nsight Compute" ncu 'decode_local|Duration|Throughput|Achieved Occupancy|Registers|Shared Memory Per Block' \
        --clock-control none --kernel-name decode_local --launch-skip 1 --launch-count 1 "$lsolve" reconstruct "$tsp" --iters 1 --device cuda
    printf '\n%d failures in %d s.\n' "$failure_count" "$SECONDS"
    [ "$failure_count" -eq 0 ]
}

write_report | tee "$report"
