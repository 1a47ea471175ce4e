"""The installed wheel, against NumPy, PyVRP and vrplib."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from itertools import pairwise
from pathlib import Path

import lsolve
import numpy as np
import pytest
import pyvrp
import vrplib

DATASETS = Path(__file__).parents[2] / "datasets"


def cvrp(stops, seed=0):
    random = np.random.default_rng(seed)
    return random.integers(0, 100, (stops, 2)), np.r_[0, random.integers(1, 10, stops - 1)]


def length(coords, routes, depot=0):
    legs = [leg for route in routes for leg in pairwise([depot, *route, depot])]
    return sum(np.hypot(*(coords[a] - coords[b])) for a, b in legs)


@pytest.mark.filterwarnings("ignore:.*far above")
@pytest.mark.parametrize("method", ["solve", "reconstruct", "construct"])
def test_pyvrp_accepts_the_solution_and_vrplib_loads_it(method, tmp_path):
    path = DATASETS / "mixed500.vrp"
    instance = lsolve.read(path)
    if method == "construct":
        [solution] = lsolve.construct([instance], starts=2)
    else:
        solution = getattr(lsolve, method)(instance, iterations=3)
    solution.write(tmp_path / "a.sol")
    assert vrplib.read_solution(tmp_path / "a.sol") == {"routes": solution.routes, "cost": solution.cost}
    theirs = pyvrp.read_solution(tmp_path / "a.sol", pyvrp.read(path, round_func="round"))
    assert theirs.is_feasible() and theirs.is_complete() and theirs.distance() == solution.cost

    given = vrplib.read_instance(path, compute_edge_weights=False)
    assert np.array_equal(instance.coords, given["node_coord"])
    assert np.array_equal(instance.demands, given["demand"]) and instance.capacity == given["capacity"]


@pytest.mark.parametrize(
    "convert",
    [
        *[lambda a, kind=kind: a.astype(kind) for kind in ["u1", "i2", "i8", "f2", "f4", ">f8", "O"]],
        lambda a: np.asfortranarray(a, dtype=float),
        lambda a: np.repeat(a.astype(float), 2, axis=0)[::2],
        lambda a: a[::-1].astype(float)[::-1],
        lambda a: np.frombuffer(b"." + a.astype(float).tobytes(), offset=1).reshape(a.shape),
        lambda a: np.rec.fromarrays([a, a], formats="u1,f8").f1,
        lambda a: a.tolist(),
    ],
)
def test_any_dtype_and_layout_gives_the_same_answer(convert):
    coords, demands = cvrp(30)
    expected = lsolve.solve(coords, demands=demands, capacity=30, iterations=2)
    solution = lsolve.solve(convert(coords), demands=convert(demands), capacity=np.int32(30), iterations=2)
    assert solution.routes == expected.routes
    assert solution.cost == pytest.approx(length(coords, solution.routes))


def test_a_batch_gives_what_its_instances_give_alone():
    coords, demands = map(np.stack, zip(*[cvrp(21, seed) for seed in range(5)]))
    capacities = [30, 31, 32, 33, 34]
    solutions = lsolve.construct(coords, demands=demands, capacity=capacities, augment=True)
    for own, wanted, capacity, solution in zip(coords, demands, capacities, solutions, strict=True):
        [alone] = lsolve.construct([lsolve.Instance(own, demands=wanted, capacity=capacity)], augment=True)
        assert alone.routes == solution.routes and solution.cost == pytest.approx(length(own, alone.routes))
        assert max(map(sum, solution.deliveries)) <= capacity
    assert sorted(lsolve.construct(coords)[4].routes[0]) == list(range(21))
    assert lsolve.construct([]) == []
    with pytest.warns(UserWarning, match="reconstruct"):
        lsolve.construct([cvrp(300)[0]], starts=1)


def test_a_matrix_a_depot_and_a_start():
    assert lsolve.solve(matrix=[[0, 1, 9], [9, 0, 1], [1, 9, 0]], depot=2).routes == [[2, 0, 1]]
    assert lsolve.solve([[0, 179.5], [0, -179.5]], distances="great-circle").cost == 2 * 111195
    coords = cvrp(300)[0]
    start = lsolve.solve(coords, iterations=2)
    assert lsolve.reconstruct(coords, init=start, iterations=1).initial_cost == start.cost


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_numpys_own_batches_are_read(save, tmp_path):
    locs, depot = np.random.default_rng(0).random((3, 4, 2), dtype="f4"), np.zeros((3, 2))
    arrays = {"locs": np.asfortranarray(locs), "depot": depot, "demand": np.full((3, 4), 2, ">i4")}
    save(tmp_path / "a.npz", **arrays, capacity=[5, 6, 7])
    instance = lsolve.read_all(tmp_path / "a.npz")[1]
    assert np.array_equal(instance.coords, [[0, 0], *locs[1]])
    assert (instance.name, instance.capacity, list(instance.demands)) == ("a-1", 6, [0, 2, 2, 2, 2])
    save(tmp_path / "a.npz", **arrays | {"capacity": [8] * 3, "demand": np.full((3, 4), 0.25)})
    divided = lsolve.read_all(tmp_path / "a.npz")[1]
    assert (divided.capacity, list(divided.demands)) == (8, [0, 2, 2, 2, 2])
    for change, words in [
        ({}, "capacity"),
        ({"capacity": [5, 6]}, "shape"),
        ({"capacity": [8] * 3, "time_windows": locs}, "time_windows"),
    ]:
        save(tmp_path / "a.npz", **arrays | change)
        with pytest.raises(ValueError, match=words):
            lsolve.read_all(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"demands": [0, 1, 9], "capacity": 5}, "a vehicle of capacity 5 cannot carry"),
        ({"demands": [0, 1, 2]}, "both demands and capacity"),
        ({"coords": [[0, 0], [1, np.nan]]}, "not a finite number"),
        ({"coords": np.zeros((2, 3))}, "shape"),
        ({"coords": np.zeros((0, 2))}, "0 nodes"),
        ({"time_limit": -1}, "above 0"),
        ({"seed": -1}, "seed"),
        ({"distances": "far"}, "great-circle"),
    ],
)
def test_bad_input_raises_value_error(arguments, words):
    with pytest.raises(ValueError, match=words):
        lsolve.solve(**{"coords": [[0, 0], [1, 0], [0, 1]]} | arguments)


def test_another_thread_runs_meanwhile_and_its_ctrl_c_ends_the_call():
    coords, demands = cvrp(2000)
    # A shell starts background jobs with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        lsolve.solve(coords, demands=demands, capacity=50, time_limit=120)
    assert time.monotonic() - started < 60


def tour_cost(seed):
    return lsolve.solve(cvrp(50, seed)[0], iterations=1).cost


def test_a_forked_process_can_solve():
    expected = tour_cost(1)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(tour_cost, [1]).get(60) == expected


def solve_once(instance: lsolve.Instance) -> lsolve.Solution:
    return lsolve.solve(instance, iterations=1, threads=1)


def test_instances_and_solutions_cross_process_boundaries(tmp_path: Path) -> None:
    instances = [
        lsolve.read(DATASETS / "stops.csv", capacity=50),
        lsolve.Instance(matrix=[[0, 1.5, 9], [9, 0, 1], [1, 9, 0]], depot=2),
    ]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        solutions = pool.map_async(solve_once, instances).get(60)
    for instance, actual in zip(instances, solutions, strict=True):
        expected = solve_once(instance)
        for name in ["routes", "cost", "initial_cost", "iterations", "deliveries"]:
            assert getattr(actual, name) == getattr(expected, name)
        actual.write(tmp_path / "actual.csv")
        expected.write(tmp_path / "expected.csv")
        assert (tmp_path / "actual.csv").read_text() == (tmp_path / "expected.csv").read_text()


def test_a_corrupt_pickle_raises_value_error() -> None:
    data = pickle.dumps(lsolve.read(DATASETS / "mixed500.vrp"))
    assert pickle.loads(data).name == "mixed500"
    with pytest.raises(ValueError, match="corrupt"):
        pickle.loads(data.replace(b"mixed500", b"mixed501"))


def test_reconstruct_uses_its_time_limit() -> None:
    started = time.monotonic()
    lsolve.reconstruct(cvrp(5)[0], time_limit=1)
    assert time.monotonic() - started >= 1
