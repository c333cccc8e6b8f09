"""Replay the search on spaces that were measured in full, and print the share of the best speed that it finds.

FOLDER holds a KERNEL-GPU.parquet for each space: a row for each valid setting, a column for each parameter,
`time_ms` (null where it failed) and perhaps `compile_ms`.
"""

import argparse
import math
import random
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from sweep.model.point import Setting
from sweep.search.scores import Costs
from sweep.search.search import Search, batch_size
from targets import Targets


class MeasuredSpace:
    """A search space in which the time of every valid setting is read from a Parquet file."""

    default = None

    def __init__(self, path: Path) -> None:
        self.name, self.kernel = path.stem, path.stem.partition("-")[0]
        columns = pq.read_table(path).to_pydict()
        columns.pop("compile_ms", None)
        self._times = [math.inf if ms is None or math.isnan(ms) else ms for ms in columns.pop("time_ms")]
        self._columns = columns
        self.candidates = {name: sorted(set(values)) for name, values in columns.items()}
        self.times = self.times_as_settings_of(self)

    def times_as_settings_of(self, other: "MeasuredSpace") -> Costs:
        """Return this space's times, keyed by the settings of `other`. Settings that it lacks are left out."""
        indices = []
        for name, values in other.candidates.items():
            index_of = {value: index for index, value in enumerate(values)}
            indices.append([index_of.get(value, -1) for value in self._columns[name]])
        settings = zip(*indices, strict=True)
        return {setting: ms for setting, ms in zip(settings, self._times, strict=True) if -1 not in setting}

    def is_valid(self, setting: Setting) -> bool:
        return setting in self.times

    def sample(self, count: int, rng: random.Random) -> list[Setting]:
        return rng.sample(list(self.times), min(count, len(self.times)))


def replay(
    space: MeasuredSpace,
    seed: int,
    budget: int = 100,
    at_once: Callable[[int], int] = lambda tried: 1,
    noise: float = 0.0,
    related: Sequence[Costs] = (),
) -> list[float]:
    """Simulate a search. Return, after each setting, the leader's true speed as a fraction of the best."""
    search, rng, best_ms = Search(space, seed, related), random.Random(seed), min(space.times.values())
    shares: list[float] = []
    leader = (math.inf, 0.0)
    while len(shares) < budget:
        batch = list(filter(None, [search.ask() for _ in range(at_once(len(shares)))]))
        for setting in batch:
            seen_ms = space.times[setting] * rng.lognormvariate(0, noise)
            search.tell(setting, seen_ms)
            leader = min(leader, (seen_ms, best_ms / space.times[setting]))
            shares.append(leader[1])
        if not batch:
            shares.append(leader[1])
    return shares[:budget]


def suggestion_ms(space: MeasuredSpace, after: int) -> float:
    """Return the mean CPU time of a suggestion after `after` settings, including refits of the model."""
    search, began, count = Search(space, 0), 0.0, 200
    for tried in range(after + count):
        if tried == after:
            began = time.process_time()
        if setting := search.ask():
            search.tell(setting, space.times[setting])
    return 1000 * (time.process_time() - began) / count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    spaces = [MeasuredSpace(path) for path in sorted(options.folder.glob("*.parquet"))]
    if not spaces:
        parser.error(f"{options.folder} holds no .parquet file")
    seeds, targets = range(options.seeds), Targets()

    plain = np.array([[replay(space, seed) for seed in seeds] for space in spaces]).mean(axis=1)
    targets.show("after 25 settings", plain[:, 24].mean())
    targets.show("after 50 settings", plain[:, 49].mean(), at_least=0.94)
    targets.show("after 100 settings", plain[:, 99].mean(), at_least=0.98)
    for space, shares in zip(spaces, plain, strict=True):
        targets.show(f"  {space.name}", shares[99], at_least=0.87, note=f"{shares[49]:.3f} after 50")
    noisy = [replay(space, seed, noise=0.02)[-1] for space in spaces for seed in seeds]
    targets.show("after 100, with 2% noise", float(np.mean(noisy)), at_least=0.97)
    for name, at_once in (("eight at once", lambda tried: 8), ("in the batches of `sweep tune`", batch_size)):
        batched = np.mean([replay(s, seed, at_once=at_once) for s in spaces for seed in seeds], axis=0)
        targets.show(f"after 100, {name}", batched[99], at_least=0.97, note=f"{batched[49]:.3f} after 50")

    whole, searched = [], []
    for space in spaces:
        others = [o for o in spaces if o is not space and o.kernel == space.kernel]
        tables = [
            o.times_as_settings_of(space) for o in others if o.candidates.keys() == space.candidates.keys()
        ]
        for seed in seeds if tables else ():
            table = tables[seed % len(tables)]
            whole.append(replay(space, seed, 50, related=[table])[-1])
            earlier = Search(space, seed + 1000)
            for _ in range(100):
                if setting := earlier.ask():
                    earlier.tell(setting, table.get(setting, math.inf))
            searched.append(replay(space, seed, 50, related=[earlier.costs])[-1])
    if whole:
        targets.show("after 50, given another GPU's table", float(np.mean(whole)), at_least=0.97)
        targets.show("after 50, given another GPU's search of 100", float(np.mean(searched)))

    largest = max(spaces, key=lambda space: len(space.times))
    for after in (0, 1000):
        targets.show(
            f"ms for a suggestion, after {after:,} settings", suggestion_ms(largest, after), at_most=20
        )
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
