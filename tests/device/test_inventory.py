"""Test the install commands that `sweep doctor` prints."""

import sys
import tomllib

import pytest

from commands import ROOT
from sweep.device.monitoring import inventory
from sweep.device.monitoring.inventory import cupy_command, find_problems, optional_command


def machine(cuda, **changes):
    """Return the inventory of a working machine with this CUDA major version, with `changes` applied."""
    found = {"cuda_major": cuda, "supported_cuda_major": cuda, "cupy": "14.3.0", "nvrtc": f"{cuda}.0"}
    return found | {"cuda-bindings": f"{cuda}.9.0", "torch": None, "torch_cuda": None} | changes


@pytest.mark.parametrize("cuda", [12, 13])
def test_the_commands_agree_with_the_extras_and_the_manual(cuda):
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"][
        f"cuda{cuda}"
    ]
    found = machine(cuda)
    assert find_problems(found) == []
    for command in (cupy_command(cuda, with_libraries=False), optional_command("cuda-bindings", found)):
        assert command.split('"')[1] in extra
    assert optional_command("torch", found).split()[-1] in (ROOT / "docs/reference/frameworks.md").read_text()


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"torch": "2.16.0", "torch_cuda": "13.2"}, '"torch>=2.6,<2.11"'),
        ({"cuda-bindings": "13.0.3"}, '"cuda-bindings>=12.8,<13"'),
        ({"cupy": "13.6.0"}, '"cupy-cuda12x>=14,<14.4"'),
        ({"cupy": "14.4.0rc1"}, '"cupy-cuda12x>=14,<14.4"'),
        ({"cupy": None, "cupy_error": ""}, '"cupy-cuda12x[ctk]>=14,<14.4"'),
        (
            {"cupy": None, "cupy_error": "", "torch": "2.7.1", "torch_cuda": "12.6"},
            '"cupy-cuda12x>=14,<14.4"',
        ),
    ],
)
def test_a_problem_on_cuda_12_ends_with_its_command(changes, remedy):
    [problem] = find_problems(machine(12, **changes))
    assert problem.endswith(f"pip install {remedy}")


def test_a_cuda_12_machine_is_told_to_uninstall_cuda_13s_libraries():
    [problem] = find_problems(machine(12, nvrtc="13.0"))
    assert "pip uninstall cupy-cuda13x nvidia-cuda-nvrtc nvidia-cuda-runtime" in problem


def test_cupti_is_installed_together_with_a_pytorch_that_allows_it():
    on_12, on_13 = (
        machine(12, torch="2.10.0", torch_cuda="12.8"),
        machine(13, torch="2.11.0", torch_cuda="13.0"),
    )
    assert (
        optional_command("cupti-python", on_12) == 'pip install "cupti-python>=12.8,<13" "torch>=2.8,<2.10"'
    )
    assert optional_command("cupti-python", on_13) == 'pip install "cupti-python>=13,<14" "torch==2.11.0"'


def test_pytorchs_cuda_is_read_without_importing_it(tmp_path, monkeypatch):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("1 / 0")
    (tmp_path / "torch/version.py").write_text("cuda = '12.8'")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    assert inventory._torch_cuda() == "12.8"
