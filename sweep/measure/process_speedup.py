"""The speed-up of sides that took turns in separate processes."""

import math
from collections.abc import Sequence

from sweep.measure.speedup import SEPARATE_TIMING_NOISE, interleaved_speedup, separate_speedup
from sweep.model.columns import Row

# Standard deviations of a ratio of two processes' times. A process keeps its code and data at the same addresses
# in all its turns, so the turns do not show this.
PROCESS_NOISE, PROCESS_NOISE_S = 0.002, 0.08e-6
_MIN_ROUNDS = 3


def process_speedup(turns: Sequence[Row], baseline_turns: Sequence[Row]) -> Row:
    """Return a side's speed-up columns from its row and the baseline's in each turn. A round is two turns."""
    pairs = [([base["median_s"]], [own["median_s"]]) for base, own in zip(baseline_turns, turns, strict=True)]
    if min(min(*base, *own) for base, own in pairs) <= 0:
        return {}
    if len(pairs) < 2 * _MIN_ROUNDS:
        return separate_speedup(turns[-1], baseline_turns[-1])
    median_s = turns[0]["median_s"]
    columns = interleaved_speedup(pairs[: len(pairs) // 2 * 2], median_s)
    noise = math.hypot(PROCESS_NOISE, min(PROCESS_NOISE_S / median_s, 0.08))
    if turns[0]["timer"] in ("wall", "self"):
        noise = SEPARATE_TIMING_NOISE
    speedup = columns["speedup"]
    factor = math.exp(math.hypot(math.log(columns["speedup_high"] / speedup), 2 * noise))
    return {"speedup": speedup, "speedup_low": speedup / factor, "speedup_high": speedup * factor}
