"""Tests of glob(), which gives files as the values of `task` or of a text axis."""

import shlex
from pathlib import Path

import pytest

from commands import write_task
from planning import values
from sweep.errors import UsageError

TASK = "@sweep.task\ndef kernel(device, source: str = '', n: int = 1):\n    pass\n"
FOLDER = "my kernels, é"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path(FOLDER, "folder.cu").mkdir(parents=True)
    for name in ("b", "a"):
        write_task(tmp_path / FOLDER / f"{name}.py", TASK)
    for name in ("b.cu", "a (1).cu", "folder.cu/c.cu"):
        Path(FOLDER, name).touch()
    write_task(tmp_path / "one.py", TASK)


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ("glob({}/*.cu)", ["a (1).cu", "b.cu"]),
        ("glob({}/**/[bc].cu)", ["b.cu", "folder.cu/c.cu"]),
        ("glob( '{}/*(1).cu' )", ["a (1).cu"]),
        ("[glob({0}/b.*), glob({0}/a.py)]", ["b.cu", "b.py", "a.py"]),
    ],
)
def test_a_text_axis_takes_the_matching_files_in_order(typed, names):
    found = values(["-m", "task=one.py", f"source={typed.format(FOLDER)}"], "source")
    assert found == [f"{FOLDER}/{name}" for name in names]


def test_tasks_come_from_a_pattern_with_or_without_a_name():
    assert values(["-m", f"task=glob({FOLDER}/*.py),one.py"], "task") == [
        f"{FOLDER}/a.py",
        f"{FOLDER}/b.py",
        "one.py",
    ]
    assert len(values("-m 'task=glob(~/**/*.py:kernel)'", "task")) == 3


def test_an_experiment_takes_a_pattern(experiment):
    assert len(values(experiment("task: one.py\nsource: glob(*/*.cu)\n"), "source")) == 2
    assert len(values(experiment("task: ['glob(*/*.py)', one.py]\n"), "task")) == 3


def test_what_earlier_releases_read_as_text_stays_text(experiment):
    assert values(["-m", "task=one.py", "source=a,glob(*)"], "source") == ["a", "glob(*)"]
    assert values(experiment("task: one.py\nsource: ['glob(*)']\n"), "source") == ["glob(*)"]


def test_quoted_text_is_no_pattern():
    assert values(["task=one.py", "source='glob(*)'"], "source") == ["glob(*)"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-m 'task=glob(*.pyx)'", r"task=glob\(\*.pyx\) matches no file"),
        ("-m task=one.py 'source=glob(*/folder.cu),glob(*)'", "matches no file"),
        ("task=one.py 'source=glob(*/*.cu)'", "add -m"),
        ("task=one.py 'n=glob(*.py)'", "'one.py' is not a number"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        values(shlex.split(arguments), "task")
