"""Times the calls of benches/api.rs through the installed wheel."""

import time
from collections.abc import Callable

import lsolve
import numpy as np


def measure(name: str, repeats: int, call: Callable[[], lsolve.Solution]) -> None:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        cost = call().cost
        seconds.append(time.perf_counter() - started)
    print(f"| {name} | {cost:.0f} | {1e3 * min(seconds):.3f} ms |")


points = np.asarray(lsolve.read("datasets/uniform2000.tsp").coords)
many = np.tile(points, (25, 1)).reshape(-1, 50, 2)
measure("solve, 3 stops", 1000, lambda: lsolve.solve(points[:3]))
measure("solve, 2,000 stops", 10, lambda: lsolve.solve(points, iterations=2))
measure("reconstruct, 2,000 stops", 10, lambda: lsolve.reconstruct(points, iterations=5))
measure("construct, one of 50 stops", 1000, lambda: lsolve.construct(many[:1], starts=1)[0])
measure("construct, 1,000 of 50 stops", 10, lambda: lsolve.construct(many, starts=1)[0])
