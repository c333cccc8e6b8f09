"""Record the GPU's kernels, copies and fills with CUPTI's activity API."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from sweep.device.monitoring.occupancy import KernelLaunch
from sweep.errors import SweepError, one_line

_BUFFER_BYTES = 2**20


@dataclass
class Trace:
    """The GPU activity that was recorded during one `Tracer.tracing` block."""

    spans_ns: list[tuple[int, int]] = field(default_factory=list)  # of kernels, copies and fills
    kernels: list[KernelLaunch] = field(default_factory=list)

    @property
    def busy_s(self) -> float:
        """The seconds during which the GPU ran anything. Overlapping work counts once."""
        busy = covered = 0
        for start, end in sorted(self.spans_ns):
            busy += max(end - max(start, covered), 0)
            covered = max(covered, end)
        return busy / 1e9


class CuptiError(SweepError):
    """CUPTI is installed but does not work, as when it is for another CUDA or a profiler holds it."""

    def __init__(self, cause: Exception) -> None:
        self.reason = f"CUPTI cannot be used ({type(cause).__name__}: {one_line(cause)})"
        super().__init__(
            f"{self.reason}; end any profiler, install the cupti-python of this CUDA version, or use another timer"
        )


@contextmanager
def _calling_cupti() -> Iterator[None]:
    """Turn any exception inside the block into a CuptiError."""
    try:
        yield
    except Exception as error:
        raise CuptiError(error) from None


class Tracer:
    """Records GPU activity with CUPTI.

    Creating one raises ImportError without the `trace` extra. `tracing` raises any other CUPTI failure.
    """

    def __init__(self) -> None:
        try:
            import cupti  # noqa: F401
        except ModuleNotFoundError:
            raise
        except Exception:
            pass  # `tracing` gets the same error, and reports it
        self._trace = Trace()
        self._record_error: Exception | None = None
        self.is_attached = False

    @contextmanager
    def tracing(self) -> Iterator[Trace]:
        """Record the work that starts and ends inside the block. The trace is complete after it. Raises CuptiError."""
        self._trace, self._record_error = Trace(), None
        with _calling_cupti():
            self._attach()
            for kind in self._kinds:
                self._cupti.activity_enable(kind)
        try:
            yield self._trace
        except BaseException:
            with suppress(CuptiError):  # the run's own error says more
                self._stop()
            raise
        self._stop()

    def detach(self) -> None:
        """Detach CUPTI from the driver, since even when disabled it adds a microsecond to every launch."""
        if self.is_attached:
            self.is_attached = False
            with suppress(Exception):
                self._cupti.finalize()

    def _attach(self) -> None:
        if not self.is_attached:
            from cupti import cupti

            self._cupti, kinds = cupti, cupti.ActivityKind
            self._kinds = (kinds.CONCURRENT_KERNEL, kinds.MEMCPY, kinds.MEMCPY2, kinds.MEMSET)
            cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), self._receive)
            self.is_attached = True

    def _stop(self) -> None:
        """Flush the remaining records and disable tracing. Raise CuptiError if any record was unreadable."""
        with _calling_cupti():
            self._cupti.activity_flush_all(1)
            for kind in self._kinds:
                self._cupti.activity_disable(kind)
        if self._record_error:
            raise CuptiError(self._record_error)

    def _receive(self, records: Sequence[Any]) -> None:
        """Add a buffer of records from CUPTI to the trace, and save any error for `_stop` to raise."""
        try:
            self._add(records)
        except Exception as error:  # CUPTI would ignore it, and the time would lack the remaining records
            self._record_error = error

    def _add(self, records: Sequence[Any]) -> None:
        for record in records:
            if record.kind not in self._kinds or not 0 < record.start <= record.end:
                continue
            self._trace.spans_ns.append((record.start, record.end))
            if record.kind == self._kinds[0]:
                launch = KernelLaunch(
                    name=record.name,
                    blocks=record.grid_x * record.grid_y * record.grid_z,
                    threads=record.block_x * record.block_y * record.block_z,
                    registers=record.registers_per_thread,
                    local_bytes=record.local_memory_per_thread or None,  # CUPTI gives 0 for any kernel
                    shared_bytes=record.static_shared_memory + record.dynamic_shared_memory,
                    seconds=(record.end - record.start) / 1e9,
                )
                self._trace.kernels.append(launch)
