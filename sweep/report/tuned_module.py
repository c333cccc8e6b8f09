"""Write the winners of `triton.autotune` kernels as a Python module that needs only Triton."""

import inspect
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from sweep.analysis.best import find_best
from sweep.analysis.points import group_by
from sweep.analysis.ranking import Ranking
from sweep.analysis.rows import CPU
from sweep.device.frameworks import triton_internals
from sweep.errors import UsageError
from sweep.model import units
from sweep.model.autotune import CONFIG, KERNEL, KEY, SOURCE
from sweep.results import schema
from sweep.results.files import atomic_write
from sweep.results.ownership import MODULE_HEADING

_MODULE = '''{heading}"""The best configs of triton.autotune kernels. Call apply() before their first launch."""

{imports}
import warnings
from collections.abc import Callable
from typing import Any

# By GPU, then by the kernel's name and the hash of its source, then by key.
WINNERS = {winners}

_applied = _warned = False


def apply() -> None:
    """Make the kernels use these configs. Wherever there is none, Triton tunes as usual."""
    global _applied
    if not _applied:
        _applied = True
        use_winners(find_winner)


def find_winner(kernel: Any, key: str, configs: dict[str, Any]) -> Any:
    """Return the best of the kernel's configs. Return None if it is unknown, with a warning the first time."""
    global _warned
    name, gpu = kernel_name(kernel), gpu_name()
    if not any(name == tuned for kernels in WINNERS.values() for tuned, _ in kernels):
        return None
    if gpu not in WINNERS:
        reason = f"it was tuned on {{', '.join(WINNERS)}}, and this is {{gpu}}"
    elif (keys := WINNERS[gpu].get((name, source_hash(kernel)))) is None:
        reason = f"its source or its configs are not those that were tuned on {{gpu}}"
    elif keys.get(key) in configs:
        return configs[keys[key]]
    else:
        reason = f"it was not tuned for these arguments ({{key}})"
    if not _warned:
        _warned = True
        warnings.warn(f"{{__name__}}: Triton tunes {{name}}, since {{reason}}. Other such cases are not reported.")
    return None


{functions}'''

log = logging.getLogger(__name__)


def write_module(table: pa.Table, path: Path) -> None:
    """Write the module of a run's winners, or raise UsageError if it has none."""
    if not (winners := _winners(table)):
        raise UsageError(
            "the run holds no winner for a triton.autotune kernel; let `sweep tune` finish on a task that declares "
            "no tuning axes, or use sweep.best_setting for one that does"
        )
    imports = [f"import {module.__name__}" for module in triton_internals.EXPORTED_IMPORTS]
    functions = "\n\n".join(map(inspect.getsource, triton_internals.EXPORTED))
    text = _MODULE.format(
        heading=MODULE_HEADING,
        imports="\n".join(imports),
        winners=_literal(winners),
        functions=functions,
    )
    with atomic_write(path) as file:
        file.write(text.encode())


def _winners(table: pa.Table) -> dict[str, Any]:
    """Return the text of each winning config, by GPU, then by kernel and source hash, then by key."""
    rankings = find_best(table) if CONFIG in schema.axis_names(table) else []
    rankings = [ranking for ranking in rankings if tuple(ranking.over) == (CONFIG,)]
    # Another problem's winner for the same key may be wrong for a problem that has none.
    left_out = {
        _gpu_kernel_and_key(one)
        for one in rankings
        if not one.is_won_in_play_off and any("outdated" not in point.warnings for point in one.points)
    }
    finished = [
        one for one in rankings if one.is_won_in_play_off and _gpu_kernel_and_key(one) not in left_out
    ]
    if finished and left_out:
        log.warning("left out %s without a winner; Triton will tune those", units.count(len(left_out), "key"))
    if weak := sum(not one.ranked[0].verified or bool(one.weak_check_warnings()) for one in finished):
        log.warning("%s had only a weak check, or none", units.count(weak, "winner"))
    winners: dict[str, Any] = {}
    groups = group_by(finished, lambda one: (*_gpu_kernel_and_key(one), one.ranked[0].first(SOURCE)))
    for (gpu, kernel, key, source), alike in sorted(groups.items()):
        current = [ranking for ranking in alike if "outdated" not in ranking.winner_warnings()]
        if config := _best_for_all(current or alike):
            winners.setdefault(gpu, {}).setdefault((kernel, source), {})[key] = config
        else:
            named = units.printable(f"{kernel} for {key}")
            log.warning("left out %s, since no config passed in every problem that has this key", named)
    return winners


def _gpu_kernel_and_key(ranking: Ranking) -> tuple[str, str, str]:
    """Return a ranking's GPU model, kernel name and key."""
    point = (ranking.ranked or ranking.points)[0]
    name = point.labels[KERNEL].partition("#")[0]
    return point.first("gpu_name") or CPU, name, point.labels[KEY]


def _best_for_all(rankings: Sequence[Ranking]) -> str | None:
    """Choose among the configs that passed in all these problems, which Triton's key does not tell apart.

    The lowest geometric mean of the ratios to each problem's winner wins.
    """
    winners = {ranking.ranked[0].labels[CONFIG] for ranking in rankings}
    if len(winners) == 1:
        return str(winners.pop())
    ratios = [
        {point.labels[CONFIG]: max(ranking.ratio(point) or math.inf, 1) for point in ranking.ranked}
        for ranking in rankings
    ]
    shared = [config for config in ratios[0] if all(config in one for one in ratios)]
    return min(shared, key=lambda config: math.prod(one[config] for one in ratios), default=None)


def _literal(value: object, indent: str = "") -> str:
    """Format nested dicts with one entry on a line. `ascii` keeps any text from being read as code."""
    if not isinstance(value, dict):
        return ascii(value)
    inner = f"{indent}    "
    lines = "".join(f"{inner}{key!a}: {_literal(part, inner)},\n" for key, part in value.items())
    return f"{{\n{lines}{indent}}}"
