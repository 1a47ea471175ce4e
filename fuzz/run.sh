#!/usr/bin/env bash
# Fuzzes the parsers, the store and the weight loader side by side: fuzz/run.sh [SECONDS]. Findings go to target/fuzz.
set -euo pipefail
# Cargo also calls this script in rustc's place, so that only lsolve's own code is instrumented.
if [[ ${1:-} == *rustc ]]; then
    [[ $* == *"--crate-name lsolve "* || $* == *"--crate-name fuzz "* ]] || exec "$@"
    exec "$@" -Cdebug-assertions -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares}
fi
cd "$(dirname "$0")/.."
work=target/fuzz lsolve=target/release/lsolve
[ -x $lsolve ] || cargo build --release
RUSTC_WORKSPACE_WRAPPER=$PWD/fuzz/run.sh cargo build --release --features fuzz --example fuzz
mkdir -p $work/{parsers,store,weights}

# The first byte of a parser's input picks the parser.
seed() { { printf %s "$1"; cat "$2"; } >"$work/parsers/$1-$(basename "$2")"; }
for case in tests/cases/*.{tsp,vrp}; do seed 0 "$case"; done
sed 's/^CAPACITY.*/&\nDISTANCE: 900\nSERVICE_TIME: 2\nVEHICLES: 3/' tests/cases/tabs-crlf.vrp >$work/limits && seed 0 $work/limits
sed 's/^NODE_COORD_SECTION/FIXED_EDGES_SECTION\n1 2\n-1\n&/' tests/cases/att.tsp >$work/fixed && seed 0 $work/fixed
head -n 16 datasets/stops.csv >$work/stops && seed 3 $work/stops
printf 'x;y\n1,5;2\n3;4\n' >$work/plane && seed 2 $work/plane
printf ',a,b,c\na,0,1.5,2\nb,3,0,4\nc,5,6,0\n' >$work/table && seed 4 $work/table
printf '0 0 1 0 1 1 output 1 2 3 1\n' >$work/tour && seed 8 $work/tour
printf 'depot,0,0,customer,1,0,1,1,capacity,5,demand,2,4,cost,5\n' >$work/routes && seed 8 $work/routes
seed 9 tests/cases/batch.npz
$lsolve solve -q tests/cases/tabs-crlf.vrp -o $work/a.sol -o $work/a.csv -o $work/a.json
seed 5 $work/a.sol && seed 6 $work/a.csv && seed 7 $work/a.json
for problem in tsp cvrp; do
    $lsolve train-sit -q --overwrite --problem $problem --width 16 --layers 1 --feed-forward 16 --size 8 --count 2 --rounds 1 -o $work/$problem
    cp $work/$problem $work/weights/ && cp $work/$problem.store $work/store/
done
$lsolve train-rl -q --overwrite --problem cvrp --width 16 --layers 1 --feed-forward 16 --steps 1 --rounds 1 -o $work/small && cp $work/small $work/weights/

for target in parsers store weights; do
    FUZZ_TARGET=$target RAYON_NUM_THREADS=1 target/release/examples/fuzz $work/$target -max_total_time="${1:-600}" -timeout=10 \
        -artifact_prefix=$work/$target- 2>$work/$target.log &
done
wait
tail -n 3 $work/*.log
! ls $work/*-{crash,timeout,oom}-* 2>/dev/null | grep .
