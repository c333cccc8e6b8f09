"""On a GPU, each side of a gate runs its own commit's header, or its own PyTorch operator."""

import re
import shutil

import pytest

from commands import rows_of
from repositories import commit, write
from sweep.cli.main import main

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not shutil.which("git"), reason="needs git")]

SPIN = {
    "bench/b.py": """
        from pathlib import Path
        import sweep

        @sweep.task
        def spin(device):
            kernel = device.kernel(Path("kernels/spin.cu"), "spin", options=["-Iinclude"])
            return sweep.Case(run=lambda: kernel((1,), (1,), ()))
    """,
    "kernels/spin.cu": """
        #include "cycles.h"
        extern "C" __global__ void spin() { for (long long start = clock64(); clock64() - start < CYCLES;); }
    """,
    "include/cycles.h": "#define CYCLES 200000\n",
}
OPERATOR = {
    "bench/b.py": """
        import sweep, torch, lib

        @sweep.task
        def spin(device):
            x = torch.ones(1, device="cuda")
            return sweep.Case(run=lambda: torch.ops.mine.spin(x))
    """,
    "lib/__init__.py": """
        import torch
        from lib.cycles import CYCLES

        library = torch.library.Library("mine", "DEF")
        library.define("spin(Tensor x) -> ()")
        library.impl("spin", lambda x: torch.cuda._sleep(CYCLES), "CUDA")
    """,
    "lib/cycles.py": "CYCLES = 200000",
}


def gate(folder, files, changes, monkeypatch):
    commit(folder / "repo", files)
    write(folder / "repo", changes)
    monkeypatch.chdir(folder / "repo")
    options = ["stop=count", "stop.samples=10", "stop.batch=4", "cluster.address=inline", "out=../run"]
    assert main(["task=bench/b.py", "baseline.git=HEAD", *options]) == 0
    assert main(["compare", "../run"]) == 1
    (row,) = rows_of("../run")
    assert row["speedup"] == pytest.approx(0.5, rel=0.2), row["message"]
    return row


def test_each_side_includes_its_own_header(tmp_path, monkeypatch):
    gate(tmp_path, SPIN, {"include/cycles.h": "#define CYCLES 400000\n"}, monkeypatch)


def test_cupys_own_cache_does_not_hide_a_changed_header(tmp_path, monkeypatch):
    call = 'device.xp.RawKernel(Path("kernels/spin.cu").read_text(), "spin", options=("-Iinclude",))'
    task = re.sub(r"device\.kernel.*", call, SPIN["bench/b.py"])
    gate(tmp_path, SPIN | {"bench/b.py": task}, {"include/cycles.h": "#define CYCLES 400000\n"}, monkeypatch)


def test_each_side_registers_its_own_operator(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    row = gate(tmp_path, OPERATOR, {"lib/cycles.py": "CYCLES = 400000"}, monkeypatch)
    assert "separate processes" in row["message"]
