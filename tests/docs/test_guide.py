"""Run the examples of the README and of every page in docs/guide.

Each page runs from top to bottom in a folder of its own:

- A block whose first line is a comment with a file name is written to that file.
- Any other `python` block is executed.
- In a `console` block, each line that starts with `$ ` is run, and the other lines are its output.
- In an `sh` block, each sweep command is checked with `dry_run=true`, and other programs are not run.

A comment on the line before a block changes that. After `<!-- needs a GPU -->`, the CPU gets only a dry run.
After `<!-- not run: REASON -->`, the block is left out. So it is after `<!-- needs Triton and a GPU -->`, without them.

To write the output of the `console` blocks again, run this on a GPU, optionally with the pages' paths:

    PYTHONPATH=.:tests python tests/docs/test_guide.py
"""

import contextlib
import importlib.util
import io
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from commands import QUICK_STOP, ROOT, environment, rows_of
from sweep.cli.main import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs/guide").glob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- (?P<note>[^\n]*) -->\n)?```(?P<language>\w+)\n(?P<text>.*?)^```", re.S | re.M)
FILE_NAME = re.compile(r"(?:#|//) ([\w/-]+\.\w+)\n")
SWEEP_COMMAND = re.compile(r"(?:^|python -m )(?:sweep|scripts/run) (.*)")
SUBCOMMANDS = ("report", "best", "compare", "export", "tasks")
NEEDS_TRITON = "needs Triton and a GPU"


def can_run_triton(device):
    return device == "cuda" and importlib.util.find_spec("triton")


def run_sweep_command(line, overrides):
    """Run a sweep command in this process, and return what it leaves on standard output."""
    command, _, output_file = line.partition(" > ")
    arguments = shlex.split(command, comments=True)
    if arguments[0] not in SUBCOMMANDS:
        arguments = [word for word in arguments if not word.startswith("cluster.address=")]
        arguments += ["cluster.address=inline", *overrides]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = main(arguments)
    # Noise can make `compare` find a slowdown, and tests never assert speed.
    assert status in ((0, 1) if arguments[0] == "compare" else (0,)), f"{line}\n{output.getvalue()}"
    if output_file:
        Path(output_file).write_text(output.getvalue())
        return ""
    return output.getvalue()


def run_command(line, overrides):
    """Run one command of a `console` block, and return its standard output."""
    if match := SWEEP_COMMAND.match(line):
        return run_sweep_command(match[1], overrides)
    line = re.sub(r"^python\b", lambda _: shlex.quote(sys.executable), line)
    return subprocess.check_output(line, shell=True, text=True, env=environment())


def run_block(block, device, overrides):
    """Run a block in the working folder, and return its text with the output that it gave now."""
    note, language, text = block["note"] or "", block["language"], block["text"]
    overrides = [f"device={device}", *overrides]
    lacks_gpu = note == "needs a GPU" and device == "cpu"
    if note.startswith("not run: ") or (note == NEEDS_TRITON and not can_run_triton(device)):
        return text
    if name := FILE_NAME.match(text):
        Path(name[1]).parent.mkdir(parents=True, exist_ok=True)
        Path(name[1]).write_text(text)
    elif language == "python":
        code = compile(text, "example", "exec")
        if not lacks_gpu:
            exec(code, {"__name__": "__main__"})
    elif language == "console" and not lacks_gpu:
        commands = re.findall(r"^\$ (.*)", text, re.M)
        return "".join(f"$ {line}\n{run_command(line, overrides)}" for line in commands)
    elif language in ("console", "sh"):
        for line in text.splitlines():
            if match := SWEEP_COMMAND.search(line.removeprefix("$ ")):
                run_sweep_command(match[1], [*overrides, "dry_run=true"])
    return text


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_run(page, device, tmp_path, monkeypatch):
    if "triton" in page.stem and not can_run_triton(device):
        pytest.skip(NEEDS_TRITON)
    monkeypatch.chdir(tmp_path)
    text = re.sub(r"(?<=\d)Mi\b", "Ki", page.read_text())  # smaller sizes keep the test quick
    for block in BLOCK.finditer(text):
        run_block(block, device, QUICK_STOP)
    rows = [row for path in tmp_path.rglob("results.arrow") for row in rows_of(path.parent)]
    assert {(row["status"], row["verified"]) for row in rows} == {("ok", True)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_first_command_shows_its_output(page):
    blocks = [block for block in BLOCK.finditer(page.read_text()) if not FILE_NAME.match(block["text"])]
    first = next(block for block in blocks if "scripts/test" not in block["text"])  # after the README's setup
    assert first["language"] == "console"
    assert not first["text"].splitlines()[-1].startswith("$ ")


def write_outputs(page, device):
    """Replace the output in each `console` block of a page with what its commands print now."""

    def with_output(block):
        return block[0].replace(block["text"], run_block(block, device, []))

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        page.write_text(BLOCK.sub(with_output, page.read_text()))


if __name__ == "__main__":
    from sweep.device.monitoring import nvml

    # A page's inline sweeps leave a CUDA context, which the next page's programs would report as another user.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        for path in [Path(argument).resolve() for argument in sys.argv[1:]] or PAGES:
            fresh.submit(write_outputs, path, "cuda" if nvml.visible_gpu_count() else "cpu").result()
