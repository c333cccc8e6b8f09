import importlib.util
from collections import Counter

import pytest

import doc_examples
from commands import QUICK_STOP, environment, rows_of, run_sweep, write_task

pytestmark = pytest.mark.gpu

FAULTY = '''
    SOURCE = """
    extern "C" __global__ void work(int* out, int fault) {
      if (fault == 1) out = (int*)8;
      while (fault == 2) __nanosleep(1000);
      *out = 7;
    }"""

    @sweep.task
    def faulty(device, fault: int = 0, copy: int = 0):
        kernel, out = device.kernel(SOURCE, "work"), device.xp.zeros(1, "int32")
        if fault == 3:
            device.xp.empty(2**40, "uint8")
        return sweep.Case(lambda: kernel((1,), (1,), (out, np.int32(fault))), output=out, expected=7)
'''

MEMORY = """
    import psutil

    @sweep.task
    def memory(device, copy: int = 0):
        held = {"free": device.xp.cuda.runtime.memGetInfo()[0], "rss": psutil.Process().memory_info().rss}
        # With no launch, `trace` would be tried, and CUPTI keeps some memory each time it is attached.
        return sweep.Case(device.xp.ones(1).sum, metrics=held)
"""

COMPILED = """
    from sweep.device.compiler.deferral import miss_count

    @sweep.task(tune={"copy": range(20)})
    def compiled(device, api: str = "kernel", copy: int = 0):
        source, out = 'extern "C" __global__ void mark(int* out) { *out = %d; }' % copy, device.xp.arange(1, dtype="i4")
        misses = miss_count()
        kernel = device.kernel(source, "mark") if api == "kernel" else device.xp.RawKernel(source, "mark")
        kernel.compile()
        metrics = {"pid": os.getpid(), "compiled_here": miss_count() > misses}
        return sweep.Case(lambda: kernel((1,), (1,), (out,)), output=out, expected=copy, metrics=metrics)
"""

LEAKY = """
    SOURCE = 'extern "C" __global__ void mark(int* out) { *out = COPY; }'

    @sweep.task
    def leaky(device, percent: int = 0, copy: int = 0):
        kernel, out = device.kernel(SOURCE, "mark", defines={"COPY": copy}), device.xp.zeros(1, "int32")
        if percent:
            device.xp.cuda.runtime.malloc(percent * device.properties.memory_bytes // 100)
        return sweep.Case(lambda: kernel((1,), (1,), (out,)), metrics={"pid": os.getpid()})
"""


def test_the_main_command_gives_four_verified_rows(tmp_path):
    run_sweep("-m", "dtype=double,uint", "teams=208,10400", "out=run", cwd=tmp_path)
    rows = rows_of(tmp_path / "run")
    assert [(row["status"], row["verified"], row["device"], row["timer"]) for row in rows] == [
        ("ok", True, "cuda", "hot")
    ] * 4
    assert all(0.5 < row["peak_fraction"] < 1 and row["gpu_uuid"].startswith("GPU-") for row in rows)


def test_faults_on_the_gpu_fail_only_their_points(tmp_path):
    write_task(tmp_path / "faulty.py", FAULTY)
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/faults.yaml").write_text(
        "grids: [{fault: [1, 2, 3]}, {copy: [0, 1, 2, 3, 4, 5]}]"
    )
    run_sweep(
        "task=faulty.py", "-cd", ".", "experiment=faults", "timeout=3", "out=run", cwd=tmp_path, status=1
    )
    illegal, hung, too_large, *others = rows_of(tmp_path / "run")
    assert (illegal["status"], illegal["attempts"], "IllegalAddress" in illegal["message"]) == (
        "error",
        2,
        True,
    )
    assert (hung["status"], hung["attempts"]) == ("timeout", 1)
    assert too_large["status"] == "error"
    assert "1,099,511,627,776 bytes" in too_large["message"]
    assert "free" in too_large["message"]
    assert [(row["status"], row["verified"], row["timer"]) for row in others] == [("ok", True, "hot")] * 6


def test_a_search_goes_on_from_a_default_that_breaks_the_context(tmp_path):
    write_task(tmp_path / "faulty.py", FAULTY.replace("fault: int = 0", "fault: int = 1"))
    space = ["fault=0,1,3,4,5,6", "tune.over=fault", "tune.budget=all"]
    run_sweep("tune", "task=faulty.py", *space, "out=run", cwd=tmp_path)
    rows = {row["fault"]: row for row in rows_of(tmp_path / "run")}
    assert [rows[fault]["status"] for fault in (0, 1, 3, 4, 5, 6)] == [
        "ok",
        "error",
        "error",
        "ok",
        "ok",
        "ok",
    ]
    assert "IllegalAddress" in rows[1]["message"]
    assert not {"shared_gpu", "leftover"} & {code for row in rows.values() for code in row["warnings"] or ()}


def test_suites_that_wait_for_the_gpu_fall_back(tmp_path):
    """The tuned writer keeps events from run to run, which a failed capture invalidates."""
    grid = ["task=writer,roundtrip", "impl=tuned,plain,separate", "total=16MiB", "buffer=0,1MiB"]
    run_sweep("-m", *grid, "timer=hot,cold", *QUICK_STOP, "out=run", cwd=tmp_path)
    rows = rows_of(tmp_path / "run")
    timer = "trace" if importlib.util.find_spec("cupti") else "wall"
    assert [(row["status"], row["verified"], row["timer"]) for row in rows] == [("ok", True, timer)] * 12
    assert all(
        f"{timer}_fallback" in row["warnings"] and f"timed by {timer}" in row["message"] for row in rows
    )


def test_memory_does_not_grow_over_mixed_tasks(tmp_path):
    write_task(tmp_path / "memory.py", MEMORY)
    tasks = "task=memory.py,reduction,transform,writer,latency,roundtrip"
    run_sweep("-m", tasks, "n=1e7,1e13", "total=16MiB", "repeats=30", *QUICK_STOP, "out=run", cwd=tmp_path)
    rows = rows_of(tmp_path / "run")
    probes = [row for row in rows if row["task"] == "memory"]
    early, late = probes[3:13], probes[-10:]  # a probe's values depend on its position in the round
    assert max(row["free"] for row in late) >= max(row["free"] for row in early) - 8 * 2**20
    assert min(row["rss"] for row in late) <= min(row["rss"] for row in early) + 32 * 2**20
    too_large = [row for row in rows if row["n"] == 10**13]
    assert {row["status"] for row in too_large} == {"skipped"}
    assert all("needs" in row["message"] and "are free" in row["message"] for row in too_large)


def test_leaked_memory_gets_a_fresh_process_at_a_twentieth_of_the_gpu(tmp_path):
    write_task(tmp_path / "leaky.py", LEAKY)
    run_sweep("-m", "task=leaky.py", "percent=2", "copy=0,1,2,3", *QUICK_STOP, "out=run", cwd=tmp_path)
    assert sorted(Counter(row["pid"] for row in rows_of(tmp_path / "run")).values()) == [1, 3]


@pytest.mark.parametrize("api", ["kernel", "raw"])
def test_a_search_compiles_in_forks_that_open_no_context(tmp_path, api):
    write_task(tmp_path / "compiled.py", COMPILED)
    search = ("tune", "task=compiled.py", f"api={api}", "tune.budget=all", *QUICK_STOP)
    inline = ["cluster.address=inline"] * (api == "raw")
    run_sweep(
        *search, *inline, "out=run", cwd=tmp_path, env=environment(CUPY_CACHE_DIR=str(tmp_path / "kernels"))
    )
    rows = rows_of(tmp_path / "run")
    assert len({(row["status"], row["verified"], row["pid"]) for row in rows}) == 1
    assert not {"shared_gpu", "leftover"} & {code for row in rows for code in row["warnings"]}
    assert {row["compiled_here"] for row in rows} == {False}


def test_the_examples_in_the_docs(tmp_path):
    doc_examples.write_files(tmp_path)
    for command in doc_examples.COMMANDS:
        run_sweep(*command, cwd=tmp_path)
    rows = [row for run in tmp_path.glob("**/results.arrow") for row in rows_of(run.parent)]
    assert {row["task"] for row in rows} == {"square", "scale", "cube_root", "axpy", "horner"}
    assert {(row["status"], row["verified"], row["message"]) for row in rows} == {("ok", True, None)}
