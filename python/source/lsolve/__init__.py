"""A solver for travelling-salesman (TSP) and vehicle-routing (CVRP) instances of up to a million stops.

Bad input raises ValueError, and any other failure RuntimeError. Calls release the GIL and answer Ctrl-C.
"""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, cast

from numpy.typing import ArrayLike

from ._native import Instance, Solution, __version__
from ._native import Run as _Run

__all__ = ["Instance", "Solution", "__version__", "construct", "read", "read_all", "reconstruct", "solve"]

_Path = str | PathLike[str]
_Device = Literal["auto", "cpu", "cuda"]
_Distances = Literal["exact", "rounded", "great-circle"]


def _given(coords: object, parts: dict[str, Any]) -> dict[str, Any]:
    """The parts that are not None. An Instance has its own."""
    given = {name: part for name, part in parts.items() if part is not None}
    if given and isinstance(coords, Instance):
        raise ValueError(f"an Instance is complete, so it takes no {', '.join(given)}")
    return given


def _instance(coords: Instance | ArrayLike | None, **parts: Any) -> Instance:
    given = _given(coords, parts)
    return coords if isinstance(coords, Instance) else Instance(coords, **given)


def solve(
    coords: Instance | ArrayLike | None = None,
    *,
    demands: ArrayLike | None = None,
    capacity: float | None = None,
    matrix: ArrayLike | None = None,
    depot: int | None = None,
    vehicles: int | None = None,
    distances: _Distances | None = None,
    time_limit: float | None = None,
    iterations: int | None = None,
    init: Solution | None = None,
    seed: int = 1,
    threads: int | None = None,
) -> Solution:
    """Find the shortest routes that the time allows.

    Args:
        coords: [stops, 2], with the depot; or an Instance.
        demands: [stops], with 0 for the depot. They and a capacity make a CVRP.
        matrix: [stops, stops] distances from row to column, in place of those between the coordinates.
        depot: Its index. The default is 0.
        vehicles: The most routes.
        distances: The default is exact. "great-circle" takes latitudes and longitudes, and gives metres.
        time_limit: In seconds. With neither it nor iterations, the time grows with the size.
        iterations: Without a time limit, a seed and a number of threads then repeat exactly.
        init: A solution to go on from. The answer is never longer.
        threads: The default is one for each core.
    """
    instance = _instance(
        coords,
        demands=demands,
        capacity=capacity,
        matrix=matrix,
        depot=depot,
        vehicles=vehicles,
        distances=distances,
    )
    return _Run(time_limit, seed, threads, iterations=iterations, init=init).solve(instance)


def reconstruct(
    coords: Instance | ArrayLike,
    *,
    demands: ArrayLike | None = None,
    capacity: float | None = None,
    depot: int | None = None,
    distances: _Distances | None = None,
    time_limit: float | None = None,
    iterations: int | None = None,
    init: Solution | None = None,
    model: _Path | None = None,
    device: _Device = "auto",
    seed: int = 1,
    threads: int | None = None,
) -> Solution:
    """Improve a plain start with the network alone.

    It runs until `time_limit` or `iterations` is reached, and with neither for 50 iterations.
    `model` names weights from `lsolve train-sit`. The other arguments are those of `solve`.
    """
    instance = _instance(coords, demands=demands, capacity=capacity, depot=depot, distances=distances)
    run = _Run(time_limit, seed, threads, iterations=iterations, init=init, model=model, device=device)
    return run.reconstruct(instance)


def construct(
    coords: Sequence[Instance] | ArrayLike,
    *,
    demands: ArrayLike | None = None,
    capacity: ArrayLike | None = None,
    depot: int | None = None,
    distances: _Distances | None = None,
    starts: int | None = None,
    augment: bool = False,
    samples: int = 0,
    prompts: int = 0,
    active_search: int = 0,
    split_deliveries: bool = False,
    time_limit: float | None = None,
    model: _Path | None = None,
    device: _Device = "auto",
    seed: int = 1,
    threads: int | None = None,
) -> list[Solution]:
    """Solve many small instances at once with a fast model.

    Args:
        coords: [instances, stops, 2], with the depots; or a list of Instances, of any sizes.
        demands: [instances, stops], with 0 for the depots.
        capacity: One for all, or [instances].
        starts: Roll out from this many first stops; 1 is one greedy rollout. The default is all, up to 200.
        augment: Try all 8 symmetries of the square.
        samples: After the greedy rollouts, sample this many more from each start.
        prompts: Try this many of the model's prompts.
        active_search: Tune an added layer on each instance for this many steps.
        split_deliveries: Let several vehicles share a customer's demand.
        time_limit: For the whole call. Each instance gets one greedy rollout whatever the limit.
        model: Weights from `lsolve train-rl`, `distill` or `train-prompts`.
    """
    parts = {"demands": demands, "capacity": capacity, "depot": depot, "distances": distances}
    if isinstance(coords, Sequence) and all(isinstance(item, Instance) for item in coords):
        instances = [_instance(item, **parts) for item in cast("Sequence[Instance]", coords)]
    else:
        instances = Instance.batch(cast("ArrayLike", coords), **_given(coords, parts))
    run = _Run(time_limit, seed, threads, model=model, device=device)
    return run.construct(instances, starts, [samples, prompts, active_search], augment, split_deliveries)


def read(path: _Path, *, capacity: float | None = None) -> Instance:
    """Read a TSPLIB or CVRPLIB file, or a CSV file of stops, whose demands need a capacity."""
    return Instance._read(path, capacity)


def read_all(path: _Path) -> list[Instance]:
    """Read all the instances of a file, which may also be an rl4co .npz batch or an LEHD or SIL .txt set."""
    return Instance._read_all(path)
