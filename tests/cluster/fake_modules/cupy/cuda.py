import hashlib
import os
from contextlib import nullcontext
from types import SimpleNamespace


class Runtime:
    cudaDevAttrMemoryClockRate = cudaDevAttrClockRate = 0
    is_context_broken = False  # a task sets it, as an illegal address would

    def gpu(self):
        listed = os.environ["FAKE_GPUS"].split(",")[int(os.environ["CUDA_VISIBLE_DEVICES"])]
        return listed + os.environ.get("SLURMD_NODENAME", "")  # Slurm's nodes all get the same list

    def getDeviceProperties(self, index):
        sizes = ("multiProcessorCount", "maxThreadsPerMultiProcessor", "l2CacheSize", "memoryBusWidth")
        return {
            **dict.fromkeys((*sizes, "major", "minor"), 0),
            "name": self.gpu().partition("/")[0].encode(),
            "uuid": hashlib.sha256(self.gpu().encode()).digest()[:16],
            "totalGlobalMem": 2**30,
        }

    def deviceGetAttribute(self, attribute, index):
        return 0

    def runtimeGetVersion(self):
        return 12000

    def memGetInfo(self):
        return 2**30, 2**30

    def deviceSynchronize(self):
        if self.is_context_broken:
            raise RuntimeError("cudaErrorIllegalAddress: an illegal memory access was encountered")


class Stream(nullcontext):
    def __init__(self, non_blocking):
        super().__init__()


runtime = Runtime()
nvrtc = SimpleNamespace(getVersion=lambda: (12, 0))
compiler = SimpleNamespace(CompileException=RuntimeError)
driver = SimpleNamespace(CUDADriverError=RuntimeError)
