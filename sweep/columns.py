"""The fixed columns of a result row, by name and kind. Free of Arrow, so planning and workers stay light."""

from typing import Any

Row = dict[str, Any]

# The axes come between `task` and `repeat`; a task's metrics come last.
COLUMNS = {
    "task": "text",
    "repeat": "int",
    "point_id": "text",
    "status": "text",
    "message": "text",
    "verified": "bool",
    "warnings": "texts",
    "median_s": "float",
    "mean_s": "float",
    "min_s": "float",
    "max_s": "float",
    "stddev_s": "float",
    "ci_low_s": "float",
    "ci_high_s": "float",
    "samples_s": "floats",
    "iterations": "int",
    "timer": "text",
    "timer_requested": "text",
    "stop_rule": "text",
    "stop_reason": "text",
    "bytes_processed": "int",
    "items_processed": "int",
    "bytes_per_second": "float",
    "items_per_second": "float",
    "peak_fraction": "float",
    "device": "text",
    "gpu_name": "text",
    "gpu_uuid": "text",
    "peak_bytes_per_second": "float",
    "l2_bytes": "int",
    "sm_clock_mhz": "int",
    "memory_clock_mhz": "int",
    "temperature_c": "int",
    "power_w": "float",
    "host": "text",
    "driver_version": "text",
    "cuda_version": "text",
    "cupy_version": "text",
    "sweep_version": "text",
    "started_at": "time",
    "elapsed_s": "float",
    "attempts": "int",
    "seed": "int",
    "source_hash": "text",
    "settings_hash": "text",
    # Set only when one grid measures the same point under several stop rules, seeds or checks.
    "settings_variant": "text",
    # Set only when the point had to run on one model or card.
    "pinned_to": "text",
    "run": "text",
}

FAILED_STATUSES = ("wrong", "error", "crashed", "timeout")

WARNINGS = {
    "noisy": "the median's interval is wider than asked for. Free the machine of other work, "
    "raise stop.max_time, or use repeats=5 to see the spread.",
    "drift": "the times moved while they were sampled. Let the card reach a steady temperature, "
    "or use repeats=5 to see the spread.",
    "throttled": "the card slowed its clock; such samples were taken again while time allowed. "
    "Check its cooling and power limit.",
    "shared_gpu": "another process was on the card. Find it with nvidia-smi, end it and measure again.",
    "cache_resident": "the data fits the L2 cache, so the rate may pass the memory's peak. "
    "Use timer=cold or a larger size to measure the memory.",
    "launch_bound": "launching the work costs as much as doing it; only timer=wall includes that cost. "
    "Use a larger size to measure the kernel itself.",
    "unbatched": "too few runs fit between two events to hide the 3 us that these add. "
    "Use a larger size or stop.batch, or a kernel that needs no reset.",
    "wall_fallback": "the device timers cannot see all of run's work, so the host's clock timed it; "
    "the row's message says why. Launch on the current stream without synchronising, or set timer=wall.",
}
