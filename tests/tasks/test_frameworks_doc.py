"""Run the examples of docs/reference/frameworks.md with the commands that the page gives."""

import importlib.util
import re
import shlex

import pytest

from commands import QUICK_STOP, ROOT, rows_of, run_sweep

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/reference/frameworks.md").read_text(), re.DOTALL)
FILES = {text.split()[1]: text for language, text in BLOCKS if language != "sh"}
COMMANDS = {re.search(r"task=(\w+)", text)[1]: shlex.split(text)[3:] for kind, text in BLOCKS if kind == "sh"}
NEEDS = {"attention": ["torch"], "softmax": ["torch", "triton"], "layer": ["jax"], "sort": []}


def run_example(name, folder, *more):
    for library in NEEDS[name]:
        if not importlib.util.find_spec(library):
            pytest.skip(f"needs {library}")
    for file, text in FILES.items():
        (folder / file).write_text(text)
    return run_sweep(*COMMANDS[name], *QUICK_STOP, "cluster.address=inline", "out=run", *more, cwd=folder)


@pytest.mark.gpu
@pytest.mark.parametrize("name", COMMANDS)
def test_on_the_gpu(name, tmp_path):
    if name == "layer":
        pytest.importorskip("cupti")
    run_example(name, tmp_path)
    outcomes = {(row["status"], row["verified"], row["timer"]) for row in rows_of(tmp_path / "run")}
    assert outcomes == {("ok", True, "trace" if name == "layer" else "hot")}


@pytest.mark.parametrize("name", ["attention", "layer"])
def test_on_the_cpu(name, tmp_path):
    run_example(name, tmp_path, "device=cpu")
    assert [row["verified"] for row in rows_of(tmp_path / "run")] == [True, True]


@pytest.mark.parametrize(("name", "points"), [("softmax", 4), ("sort", 2)])
def test_the_others_can_be_planned(name, points, tmp_path):
    assert f"{points} points" in run_example(name, tmp_path, "dry_run=true").stdout
