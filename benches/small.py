"""Prints the tables of docs/results.md for construct. Run it on an idle machine.

    benches/small.py FOLDER [train] [gaps] [distill] [prompts] [search] [speed] [pyvrp]

FOLDER keeps the test sets, their references and the trained models between runs.
`speed` needs rl4co, and `pyvrp` needs PyVRP.
"""

import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean
from typing import Any

LSOLVE = os.environ.get("LSOLVE", str(Path(__file__).resolve().parents[1] / "target/release/lsolve"))
LAYOUTS = ["uniform", "cluster", "mixed", "explosion", "implosion", "expansion", "grid"]
TEACHERS = [f"teacher-{layout}" for layout in LAYOUTS[:3]]
WIDE = "--problem cvrp --width 128 --feed-forward 256 --rounds 20"
ALONE = "train-rl --problem cvrp --distribution uniform,cluster,mixed --rate 0.004"
PROMPTS = "train-prompts --from m/teacher-uniform --size 20-50"
MODELS = {
    "greedy": "train-rl --problem cvrp --baseline greedy --rollouts 8 --rate 0.004 --rounds 20",
    **{f"teacher-{layout}": f"train-rl {WIDE} --distribution {layout}" for layout in LAYOUTS[:3]},
    "student": f"distill --teachers m/{',m/'.join(TEACHERS)} --rate 0.004 --rounds 20",
    "alone": f"{ALONE} --rounds 20",
    "alone-longer": f"{ALONE} --rounds 40",
    "prompted": f"{PROMPTS} --rounds 8",
    "random-prompts": f"{PROMPTS} --rate 1e-9 --steps 1 --rounds 1",
    "untrained-tsp": "train-rl --problem tsp --rate 1e-9 --steps 1 --rounds 1",
    "untrained-cvrp": "train-rl --problem cvrp --rate 1e-9 --steps 1 --rounds 1",
}


def lsolve(line: str) -> Any:
    run = subprocess.run([LSOLVE, *line.split(), "--json", "--quiet"], stdout=subprocess.PIPE, check=False)
    return sys.exit(run.returncode) if run.returncode else json.loads(run.stdout)


def references(name: str) -> dict[str, float]:
    """Of a set such as cvrp20-uniform: 1,000 instances of a seed that no model was trained with."""
    kind, layout = name.split("-")
    problem, table = kind.rstrip("0123456789"), Path(f"sets/{name}.csv")
    if not table.exists():
        size = kind.removeprefix(problem)
        kinds = f"--problem {problem} --size {size} --distribution {layout}"
        lsolve(f"generate {kinds} --count 1000 --seed 9001 -o sets/{name}")
        sweeps = 10 if problem == "tsp" else 60 if layout == "uniform" else 30
        rows = lsolve(f"bench sets/{name} --method solve --iters {sweeps} --threads 1")["instances"]
        table.write_text("name,best_known\n" + "".join(f"{row['instance']},{row['cost']}\n" for row in rows))
    return {row["name"]: float(row["best_known"]) for row in csv.DictReader(table.open())}


def mean_gap(name: str, report: Any) -> float:
    best = references(name)
    return float(mean(100 * (row["cost"] / best[row["instance"]] - 1) for row in report["instances"]))


def files(name: str, count: int) -> list[str]:
    references(name)
    return sorted(map(str, Path("sets", name).iterdir()))[:count]


def gap(name: str, flags: str, count: int = 1000) -> str:
    """The mean gap, and the milliseconds for each instance."""
    report = lsolve(f"construct {' '.join(files(name, count))} {flags}")
    return f"{mean_gap(name, report):.3f} ({1000 * report['seconds'] / count:.2f})"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def train() -> None:
    Path("m").mkdir(exist_ok=True)
    for name, line in MODELS.items():
        if not Path("m", name).exists():
            row(name, lsolve(f"{line} --overwrite -o m/{name}")["seconds"])


def gaps() -> None:
    for name in ["tsp20-uniform", "tsp50-uniform", "cvrp20-uniform", "cvrp50-uniform"]:
        control = f"--augment --model m/untrained-{name.split('-')[0][:-2]}"
        row(name, *(gap(name, flags) for flags in ["--starts 1", "", "--augment", control]))
    row("greedy baseline", gap("cvrp20-uniform", "--starts 1 --model m/greedy"))
    for capacity in [120, 150, 300]:
        kinds = f"--problem cvrp --size 20 --demands large --capacity {capacity}"
        lsolve(f"generate {kinds} --count 1000 --seed 9001 -o sets/large")
        lines = ["bench sets/large --method solve --iters 4 --threads 1", "construct sets/large --augment"]
        reports = [lsolve(line) for line in [*lines, f"{lines[1]} --split-deliveries"]]
        row(capacity, *(f"{mean(own['cost'] for own in rows['instances']) / 1e6:.3f}" for rows in reports))


def distill() -> None:
    for model in [*TEACHERS, "alone", "alone-longer", "student"]:
        found = [float(gap(f"cvrp20-{layout}", f"--model m/{model}").split()[0]) for layout in LAYOUTS]
        row(model, *(f"{value:.2f}" for value in [*found, mean(found)]))


def prompts() -> None:
    for model in ["m/teacher-uniform", "m/random-prompts --prompts 1", "m/prompted --prompts 1"]:
        row(model, *(gap("cvrp50-mixture", f"--model {model} {flag}") for flag in ["", "--augment"]))
    row("8 prompts", gap("cvrp50-mixture", "--model m/prompted --prompts 8"))
    row("built in", *(gap("cvrp50-mixture", flags) for flags in ["", "--prompts 1", "--augment", "--prompts 8"]))


def search() -> None:
    row(*(gap("cvrp50-uniform", flags, 100) for flags in ["", "--samples 100", "--active-search 100"]))


def rl4co_rate(problem: str, all_starts: bool) -> float:
    """Instances a second of a network of the built-in sizes, at the best of several batch sizes."""
    import torch
    from rl4co.envs import get_env
    from rl4co.models import AttentionModelPolicy

    env = get_env(problem, generator_params={"num_loc": 50}, check_solution=False)
    sizes = {"embed_dim": 64, "num_heads": 4, "num_encoder_layers": 4, "feedforward_hidden": 192}
    options = {"normalization": "instance", "use_graph_context": False, "check_nan": False}
    policy, rates = AttentionModelPolicy(env_name=problem, **sizes, **options).eval(), []
    # An untrained policy returns to the depot after almost every customer, which would double its steps.
    steps = 57 if problem == "cvrp" else 50
    starts = {"decode_type": "multistart_greedy", "num_starts": 50} if all_starts else {}
    for batch in [16, 16, 64, 256] if all_starts else [64, 64, 256, 1024]:
        state, started = env.reset(batch_size=[batch]), time.perf_counter()
        with torch.inference_mode():
            policy(state, env, phase="test", max_steps=steps - 1, calc_reward=False, **starts)
        rates.append(batch / (time.perf_counter() - started))
    return max(rates)


def speed() -> None:
    for problem in ["tsp", "cvrp"]:
        name = f"{problem}50-uniform"
        for flags in ["--starts 1", "", "--augment"]:
            report = lsolve(f"construct {' '.join(files(name, 1000))} {flags}")
            rate = 1000 / report["seconds"]
            peer = "" if flags == "--augment" else f"{rl4co_rate(problem, not flags):.0f}"
            # One instance for each core, so each gets that many times as long.
            limit = (os.cpu_count() or 1) / rate
            solved = lsolve(f"bench sets/{name} --method solve --threads 1 --time-limit {limit}")
            seconds = f"{solved['mean_seconds'] / limit:.1f}"
            row(name, flags, f"{rate:.0f}", peer, *(f"{mean_gap(name, own):.2f}" for own in [report, solved]), seconds)


def pyvrp() -> None:
    from pyvrp import PenaltyParams, SolveParams, read, solve
    from pyvrp.stop import MaxRuntime

    # Distances are up to a million, and demands below 10.
    params = SolveParams(penalty=PenaltyParams(max_penalty=1e6))
    for name in ["cvrp20-uniform", "cvrp50-uniform", "cvrp50-mixture"]:
        best, found = references(name), []
        for file in files(name, 20):
            result = solve(read(file, round_func="round"), stop=MaxRuntime(1), params=params, display=False)
            found.append(100 * (result.cost() / best[Path(file).stem] - 1))
        row(name, f"{mean(found):.3f}", f"{min(found):.3f}")


if __name__ == "__main__":
    Path(sys.argv[1], "sets").mkdir(parents=True, exist_ok=True)
    os.chdir(sys.argv[1])
    parts = {part.__name__: part for part in [train, gaps, distill, prompts, search, speed, pyvrp]}
    for wanted in sys.argv[2:]:
        parts[wanted]()
