import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from device_writer import DeviceWriter, Staging

CAPACITY = 96
STEPS = st.lists(st.binary(max_size=40) | st.integers(-1, CAPACITY + 1) | st.none(), max_size=25)


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def xp(request):
    return np if request.param == "cpu" else request.getfixturevalue("gpu").device.xp


@settings(max_examples=200, derandomize=True, deadline=None)
@given(steps=STEPS, buffer=st.sampled_from([0, 1, 7, 16, 200]), overlap=st.booleans())
def test_it_behaves_like_a_bytearray(xp, steps, buffer, overlap):
    """A step is bytes to write, a position to seek, or None to flush."""
    destination, model, position = xp.zeros(CAPACITY, np.uint8), bytearray(CAPACITY), 0
    file = DeviceWriter(Staging(xp, destination, buffer, overlap))
    for step in steps:
        end = position + len(step) if isinstance(step, bytes) else step
        if step is None:
            file.flush()
            assert destination.tobytes() == model
        elif not 0 <= end <= CAPACITY:
            with pytest.raises(ValueError, match="cannot"):
                file.write(step) if isinstance(step, bytes) else file.seek(step)
        elif isinstance(step, bytes):
            assert file.write(step) == len(step)
            model[position:end], position = step, end
        else:
            file.seek(position := step)
            assert destination.tobytes() == model
        assert file.tell() == position
    file.close()
    assert destination.tobytes() == model
    with pytest.raises(ValueError, match="closed"):
        file.write(b"")


def test_a_write_that_fits_is_staged_and_one_as_large_as_the_buffer_is_not():
    destination = np.zeros(16, np.uint8)
    file = DeviceWriter(Staging(np, destination, 4, overlap=False))
    file.write(b"abc")
    assert not destination.any()
    file.write(b"defg")
    assert destination[:8].tobytes() == b"abcdefg\0"


def test_with_overlap_a_full_half_is_sent_while_the_other_is_filled():
    destination = np.zeros(16, np.uint8)
    file = DeviceWriter(Staging(np, destination, 8, overlap=True))
    file.write(b"abcdefg")
    assert destination[:8].tobytes() == b"abcd\0\0\0\0"
    file.write(b"hijklmno")
    assert destination.tobytes() == b"abcdefghijklmno\0"
