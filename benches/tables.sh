#!/usr/bin/env bash
# Prints the rows of docs/results.md. Run it on an idle machine; it needs GNU time and python3.
#
#   LSOLVE_INSTANCES=FOLDER benches/tables.sh [solve] [solve-sets] [solve-large] [guides] [tsp] [tsp-long] [scaling] [cvrp] [training] [ranks]
#
# FOLDER holds the public instances (tsplib/, tsp-large/, cvrplib/X, cvrplib/AGS) and best-known.csv.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
public=$(realpath "${LSOLVE_INSTANCES:?set it to the folder of public instances}")
lsolve=${LSOLVE:-$root/target/release/lsolve}
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"

# Reference costs: LKH's and FILO2's on our seeded instances, and the paper's LKH means.
{
    echo name,best_known
    printf '%s\n' tsp1k-s1,23113422 cvrp1k-s1,35413604 cvrp10k-s1,101821120 cvrp100k-s1,444713899 uniform50000-s1-0,159930000
    printf 'uniform5000-s1-%s,50970000\n' 0 1 2 3 4 5 6 7
} >best.csv

# NAME CUSTOMERS [CAPACITY]: uniform points from Python's generator, which the reference costs were found on.
seeded() {
    python3 - "$2" "${3:-0}" >"$1" <<'PYTHON'
import random, sys
size, capacity = map(int, sys.argv[1:])
draw, ids = random.Random(1).randrange, range(1, size + bool(capacity) + 1)
print(f"DIMENSION : {len(ids)}\nEDGE_WEIGHT_TYPE : EUC_2D\nNODE_COORD_SECTION")
print("\n".join(f"{i} {draw(10**6)} {draw(10**6)}" for i in ids))
if capacity:
    print(f"CAPACITY : {capacity}\nDEPOT_SECTION\n1\n-1\nDEMAND_SECTION")
    print("\n".join(f"{i} {draw(1, 10)}" for i in ids[1:]))
PYTHON
}

seeded_routes() {
    seeded cvrp1k-s1.vrp 1000 250
    seeded cvrp10k-s1.vrp 10000 1000
    seeded cvrp100k-s1.vrp 100000 2000
}

# LOW HIGH: the Euclidean TSPLIB instances of that many nodes.
tsplib() {
    awk -F, -v low="$1" -v high="$2" -v at="$public" \
        '$1 == "TSPLIB" && $4 >= low && $4 <= high && ($6 == "nint" || $6 == "ceil") { print at "/" $3 }' "$public/best-known.csv"
}

# LABEL ARGUMENTS...: one table of `lsolve bench`, and the process's time and memory.
row() {
    echo "== $1"
    command time -f 'process: %e s, %M KiB' "$lsolve" bench --quiet --device cpu --best-known best.csv "${@:2}" 2>&1
}

train() {
    echo "== train-sit $*"
    command time -f 'process: %e s, %M KiB' "$lsolve" train-sit --overwrite "$@" 2>&1
}

e10k=$public/tsp-large/E10k.0.tsp.gz
e100k=$public/tsp-large/E100k.0.tsp.gz
mapfile -t medium < <(tsplib 1000 5000)
mapfile -t large < <(tsplib 5001 100000)
seeded tsp1k-s1.tsp 1000

for part in "$@"; do
    case $part in
    solve)
        seeded tsp10k-s1.tsp 10000
        seeded tsp100k-s1.tsp 100000
        seeded_routes
        files=("$public"/tsplib/{pr1002,fnl4461,usa13509,pla85900}.tsp* tsp10k-s1.tsp tsp100k-s1.tsp
            "$public"/cvrplib/{X/X-n502-k39,X/X-n1001-k43,AGS/Leuven1,AGS/Antwerp1,AGS/Flanders2}.vrp* cvrp{1k,10k,100k}-s1.vrp)
        for limit in 2.5 5 30; do row "solve, $limit s" --method solve --time-limit $limit "${files[@]}"; done
        row "solve, 5 s, more seeds" --method solve --time-limit 5 --seed 2 --seeds 2 "${files[@]:6:2}"
        row "solve, one thread" --method solve --time-limit 5 --threads 1 "${files[2]}" "${files[5]}" "${files[8]}"
        ;;
    solve-sets)
        mapfile -t small < <(tsplib 1 999)
        row "TSPLIB below 1K" --method solve --time-limit 1 "${small[@]}"
        row AGS --method solve --time-limit 60 "$public/cvrplib/AGS"
        row X --method solve --time-limit 10 "$public/cvrplib/X"
        ;;
    solve-large)
        seeded tsp1m-s1.tsp 1000000
        seeded cvrp1m-s1.vrp 1000000 2000
        row "a million nodes" --method solve --time-limit 30 tsp1m-s1.tsp
        row "a million customers" --method solve --time-limit 60 cvrp1m-s1.vrp
        for start in savings sweep; do row "their $start" --init $start --iters 0 cvrp1m-s1.vrp; done
        ;;
    guides)
        tours=("$public"/tsplib/{rl11849,usa13509}.tsp* "$e10k" "$e100k")
        routes=("$public"/cvrplib/{X/X-n1001-k43,AGS/Leuven1,AGS/Leuven2,AGS/Flanders2}.vrp*)
        for flag in --no-model --guide={edges,kicks}; do row "tours $flag" --method solve --time-limit 3 --seeds 3 "$flag" "${tours[@]}"; done
        for flag in --no-model --guide=kicks; do row "routes $flag" --method solve --time-limit 3 --seeds 3 "$flag" "${routes[@]}"; done
        ;;
    tsp)
        "$lsolve" generate --problem tsp --size 5000 --count 8 -o 5k >/dev/null
        "$lsolve" generate --problem tsp --size 50000 --count 1 -o 50k >/dev/null
        for flag in --policy=model --policy=nearest --regions=segments; do
            row "1K and 10K $flag" $flag tsp1k-s1.tsp "$e10k"
            row "5K $flag" $flag 5k
            row "50K $flag" $flag 50k
            row "100K $flag" $flag "$e100k"
            row "TSPLIB 1K to 5K $flag" $flag --init insertion "${medium[@]}"
            row "TSPLIB above 5K $flag" $flag --init insertion "${large[@]}"
        done
        ;;
    tsp-long)
        for flag in --policy=model --policy=nearest; do
            row "1000 iterations $flag" $flag --iters 1000 tsp1k-s1.tsp "$e10k"
            row "TSPLIB 1K to 5K, 1000 iterations $flag" $flag --iters 1000 --init insertion "${medium[@]}"
        done
        ;;
    scaling)
        for threads in 1 2; do row "$threads threads, 10 iterations" --threads $threads --iters 10 "$e100k"; done
        for size in 10000 100000 1000000; do
            "$lsolve" generate --problem tsp --size $size -o $size.tsp >/dev/null
            row "$size nodes, 3 iterations" --iters 3 $size.tsp
        done
        for flag in --policy=model --policy=nearest; do row "greedy $flag" $flag --init greedy --iters 0 "$e100k"; done
        ;;
    cvrp)
        seeded_routes
        for flag in --policy=model --policy=nearest; do
            row "X $flag" $flag --iters 200 "$public/cvrplib/X"
            row "AGS $flag" $flag "$public/cvrplib/AGS"
            row "1K and 10K $flag" $flag cvrp1k-s1.vrp cvrp10k-s1.vrp
            row "100K $flag" $flag cvrp100k-s1.vrp
        done
        row "1K, ten seeds" --seeds 10 cvrp1k-s1.vrp
        ;;
    training)
        train --problem tsp --time-limit 300 -o quick
        row "the 5-minute model" --model quick "$e10k"
        narrow=(--preset paper --width 32 --layers 2 --feed-forward 64 --representatives 4 --longest-segment 30)
        train --problem tsp "${narrow[@]}" --distribution uniform --size 100 --count 400 --time-limit 60 -o narrow
        "$lsolve" generate --problem tsp --size 100 --count 100 --seed 2 -o 100 >/dev/null
        row "the narrow paper preset" --model narrow 100 | sed -n '1p;/| all |/p'
        row "the control on segments" --policy nearest --model narrow --regions segments 100 | sed -n '1p;/| all |/p'
        train --problem cvrp --time-limit 60 -o quick-cvrp
        huge=(--size 100000 --count 2 --iters 2 --samples-per-step 0.25 --rounds 6)
        train --problem tsp "${huge[@]}" -o tsp-100k
        train --problem cvrp "${huge[@]}" --distribution uniform -o cvrp-100k
        ;;
    ranks)
        # Needs a build with `--features mpi`, and Open MPI.
        "$lsolve" generate --problem tsp --size 20000 -o 20k.tsp >/dev/null
        for job in "train-sit --problem tsp --count 48 --rounds 3 --overwrite -o sit" "train-rl --problem cvrp --size 50 --rounds 3 --overwrite -o rl" \
            "reconstruct 20k.tsp --iters 20"; do
            for ranks in 1 2; do
                # shellcheck disable=SC2086
                mpirun --bind-to none -n $ranks "$lsolve" $job --threads 1 --quiet --json |
                    python3 -c 'import json, sys; print(*sys.argv[1:], json.load(sys.stdin)["seconds"])' "${job%% *}" $ranks
            done
        done
        ;;
    *) echo "unknown part: $part" >&2 && exit 2 ;;
    esac
done
