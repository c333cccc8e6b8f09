"""Test the lock for building extensions, with the real PyTorch."""

import multiprocessing
import os
import shutil
import signal
import threading
from contextlib import closing

import pytest

from sweep.device.frameworks.torch_build_lock import TorchExtensions

extension = pytest.importorskip("torch.utils.cpp_extension")
if not hasattr(extension, "FileBaton"):
    pytest.skip("this PyTorch's own lock ends with its process", allow_module_level=True)


@pytest.fixture
def lock(tmp_path):
    with closing(TorchExtensions(extension, None)):
        yield str(tmp_path / "lock")


@pytest.mark.skipif(not (shutil.which("ninja") and shutil.which("c++")), reason="needs ninja and a compiler")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_build_takes_over_the_lock_of_a_killed_one(lock, tmp_path):
    def die_holding_it():
        extension.FileBaton(lock).try_acquire()
        signal.raise_signal(signal.SIGKILL)

    killed = multiprocessing.get_context("fork").Process(target=die_holding_it)
    killed.start()
    killed.join()
    assert os.path.exists(lock)
    (tmp_path / "answer.cpp").write_text('extern "C" int answer() { return 42; }')
    extension.load(
        "answer", [str(tmp_path / "answer.cpp")], build_directory=str(tmp_path), is_python_module=False
    )
    assert (tmp_path / "answer.so").exists()
    assert not os.path.lexists(lock)


def test_a_running_build_blocks_our_builds_and_those_of_other_programs(lock):
    from torch.utils.file_baton import FileBaton

    first, second = extension.FileBaton(lock), extension.FileBaton(lock)
    assert first.try_acquire()
    assert not FileBaton(lock).try_acquire()
    waiter = threading.Thread(target=second.try_acquire)
    waiter.start()
    waiter.join(0.1)
    assert waiter.is_alive()
    first.release()
    waiter.join()
    assert os.path.exists(lock)
    second.release()


def test_the_lock_of_another_program_is_not_removed(lock):
    from torch.utils.file_baton import FileBaton

    assert FileBaton(lock).try_acquire()
    assert not extension.FileBaton(lock).try_acquire()
    assert not os.path.islink(lock)
    assert os.path.exists(lock)
