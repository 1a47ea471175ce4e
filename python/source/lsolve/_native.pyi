from collections.abc import Sequence
from os import PathLike
from typing import Literal, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

__version__: str

@final
class Instance:
    def __new__(
        cls,
        coords: ArrayLike | None = None,
        *,
        demands: ArrayLike | None = None,
        capacity: float | None = None,
        matrix: ArrayLike | None = None,
        depot: int = 0,
        vehicles: int | None = None,
        distances: Literal["exact", "rounded", "great-circle"] = "exact",
    ) -> Instance: ...
    @staticmethod
    def batch(
        coords: ArrayLike,
        *,
        demands: ArrayLike | None = None,
        capacity: ArrayLike | None = None,
        depot: int = 0,
        distances: Literal["exact", "rounded", "great-circle"] = "exact",
    ) -> list[Instance]: ...
    @staticmethod
    def _read(path: str | PathLike[str], capacity: float | None) -> Instance: ...
    @staticmethod
    def _read_all(path: str | PathLike[str]) -> list[Instance]: ...
    @property
    def name(self) -> str: ...
    @property
    def coords(self) -> NDArray[np.float64] | None: ...
    @property
    def demands(self) -> NDArray[np.float64] | None: ...
    @property
    def capacity(self) -> float | None: ...
    @property
    def depot(self) -> int: ...
    def __len__(self) -> int: ...

@final
class Solution:
    @property
    def cost(self) -> float: ...
    @property
    def initial_cost(self) -> float: ...
    @property
    def iterations(self) -> int: ...
    @property
    def routes(self) -> list[list[int]]: ...
    @property
    def deliveries(self) -> list[list[float]] | None: ...
    def write(self, path: str | PathLike[str]) -> None: ...
    def plot(self, path: str | PathLike[str]) -> None: ...

@final
class Run:
    def __new__(
        cls,
        time_limit: float | None,
        seed: int,
        threads: int | None,
        *,
        iterations: int | None = None,
        init: Solution | None = None,
        model: str | PathLike[str] | None = None,
        device: str = "auto",
    ) -> Run: ...
    def solve(self, instance: Instance) -> Solution: ...
    def reconstruct(self, instance: Instance) -> Solution: ...
    def construct(
        self,
        instances: Sequence[Instance],
        starts: int | None,
        counts: Sequence[int],
        augment: bool,
        split_deliveries: bool,
    ) -> list[Solution]: ...
