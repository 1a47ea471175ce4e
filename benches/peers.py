#!/usr/bin/env python3
"""Runs `lsolve solve` and classical solvers on the same instances, one process at a time.

    benches/peers.py --lsolve BIN --linkern BIN --lkh BIN --filo2 BIN INSTANCE...

Each peer gets 10 s and 60 s on its one thread, and lsolve half and a quarter of that on two. A solver
whose path is not given is left out. Prints CSV; every cost is recomputed by `lsolve check`.
"""

import argparse
import gzip
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PEER_SECONDS = [10.0, 60.0]
# From this size on, a peer's usual set-up would use up a short budget.
LARGE = 50_000


@dataclass
class Job:
    binary: Path
    file: Path
    nodes: int
    seconds: float
    answer: Path


def timed(*command: object) -> float:
    started = time.perf_counter()
    subprocess.run([str(word) for word in command], check=True, capture_output=True)
    return time.perf_counter() - started


def lsolve(job: Job) -> float:
    return timed(job.binary, "solve", job.file, "--time-limit", job.seconds, "--threads", 2, "-o", job.answer)


def linkern(job: Job) -> float:
    edges = job.answer.with_suffix(".edges")
    seconds = timed(job.binary, "-Q", "-s", 1, "-R", 10**9, "-t", job.seconds, "-o", edges, job.file)
    order = [int(line.split()[0]) + 1 for line in edges.read_text().splitlines()[1:]]
    job.answer.write_text("\n".join(["TOUR_SECTION", *map(str, order), "-1"]))
    return seconds


def lkh(job: Job) -> float:
    hurried = job.nodes >= LARGE and job.seconds < 60
    settings = {
        "PROBLEM_FILE": job.file,
        "TOUR_FILE": job.answer,
        "CANDIDATE_SET_TYPE": "DELAUNAY",
        "INITIAL_TOUR_ALGORITHM": "GREEDY",
        "INITIAL_PERIOD": 10 if hurried else 100,
        "MOVE_TYPE": 3 if hurried else 5,
        "RUNS": 1,
        "MAX_TRIALS": 10**9,
        "TOTAL_TIME_LIMIT": job.seconds,
        "TRACE_LEVEL": 0,
    }
    parameters = job.answer.with_suffix(".par")
    parameters.write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
    return timed(job.binary, parameters)


def filo2(job: Job) -> float:
    """FILO2 cools by iterations and has no time limit, so short runs size its schedule."""
    flags = ["--routemin-iterations", 0, "--neighbors-num", 300] if job.nodes >= LARGE else []

    def run(iterations: int) -> float:
        folder = f"{job.answer.parent}/"
        return timed(job.binary, job.file, "--outpath", folder, "--coreopt-iterations", iterations, *flags)

    set_up = run(1)
    iterations = 3000
    for target in [min(job.seconds, set_up + 4), job.seconds]:
        iterations = max(1, int(iterations * (target - set_up) / max(run(iterations) - set_up, 0.1)))
    seconds = run(iterations)
    next(job.answer.parent.glob(f"{job.file.name}*.sol")).rename(job.answer)
    return seconds


SOLVERS: dict[str, tuple[Callable[[Job], float], set[str]]] = {
    "lsolve": (lsolve, {".tsp", ".vrp"}),
    "linkern": (linkern, {".tsp"}),
    "lkh": (lkh, {".tsp"}),
    "filo2": (filo2, {".vrp"}),
}


def compare(instance: Path, arguments: argparse.Namespace, folder: Path) -> None:
    file = folder / instance.name.removesuffix(".gz")
    contents = instance.read_bytes()
    file.write_bytes(gzip.decompress(contents) if instance.suffix == ".gz" else contents)
    nodes = next(int(line.split(":")[1]) for line in file.read_text().splitlines() if "DIMENSION" in line)
    answer = folder / ("answer.tour" if file.suffix == ".tsp" else "answer.sol")
    for name, (solve, suffixes) in SOLVERS.items():
        binary = getattr(arguments, name)
        if binary is None or file.suffix not in suffixes:
            continue
        shares = arguments.shares if name == "lsolve" else [1.0]
        for limit in sorted(seconds * share for seconds in PEER_SECONDS for share in shares):
            answer.unlink(missing_ok=True)
            seconds = solve(Job(binary, file, nodes, limit, answer))
            check = [arguments.checker or arguments.lsolve, "check", "--json", file, answer]
            cost = json.loads(subprocess.check_output(check))["cost"] if answer.exists() else ""
            print(f"{file.stem},{name},{limit},{seconds:.1f},{cost}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("instances", nargs="+", type=Path)
    for name in SOLVERS:
        parser.add_argument(f"--{name}", type=Path, metavar="BIN")
    parser.add_argument("--checker", type=Path, metavar="BIN", help="an lsolve, for a run of the peers alone")
    parser.add_argument("--shares", type=float, nargs="+", default=[0.5, 0.25], help="of the peers' time")
    arguments = parser.parse_args()
    if not (arguments.lsolve or arguments.checker):
        parser.error("give --lsolve or --checker")
    print("instance,solver,limit,seconds,cost")
    for instance in arguments.instances:
        with tempfile.TemporaryDirectory() as folder:
            compare(instance, arguments, Path(folder))


if __name__ == "__main__":
    main()
