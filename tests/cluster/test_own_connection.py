"""Tests of a program that has called `ray.init` itself, on a machine without a GPU."""

from commands import QUICK_STOP, rows_of, write_task

PROGRAM = """
import ray, sweep, sys
ray.init(sys.argv[1])
sweep.run({arguments})
print(ray.is_initialized())
"""


def test_device_cuda_runs_on_the_clusters_gpus(cluster, tmp_path):
    task = write_task(tmp_path / "t.py", "@sweep.task\ndef t(device):\n    return sweep.Case(lambda: None)")
    cluster.start_head(["Alpha 10/0"])
    arguments = [f"task={task}", f"out={tmp_path}/run", "device=cuda", "timer=wall", *QUICK_STOP]
    assert cluster.ask(PROGRAM.format(arguments=arguments)).endswith("True")
    (row,) = rows_of(tmp_path / "run")
    assert (row["status"], row["device"], row["gpu_name"]) == ("ok", "cuda", "Alpha 10")
