"""What every front door calls."""

import logging
import platform
import threading
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from neonrpc._contract import layers
from neonrpc._contract.contents import tensors_in
from neonrpc._contract.errors import DeadlineExceeded, Error, InvalidArgument, Overloaded
from neonrpc._contract.features import FEATURES
from neonrpc._contract.requests import Bench, Kernel, Load, Request, Run
from neonrpc._contract.results import Info, Result
from neonrpc._contract.version import __version__

from .. import machine
from ..backend import Context, cpu_features, native
from ..compiler.chain import Chain
from ..compiler.kernels import KERNELS, compile_kernel, split
from ..limits import MAX_THREADS, Limits
from ..sensors import Sensors
from .bench import plan_bench
from .job import Job
from .profile import plan_profile
from .runs import plan_run
from .session import Session

_log = logging.getLogger("neonrpc")
# Callers tend to repeat their shapes, so small programs are kept, outside the budget.
_KEPT_JOBS, _KEPT_BYTES, _KEPT_JOB_BYTES = 128, 4 << 20, 512 << 10
_NOTHING = Job(0, (), lambda context, request, model: Result())


def explain(failure: Exception) -> Error:
    """The error that a caller sees. What is not foreseen is our fault, and never theirs."""
    if isinstance(failure, Error):
        return failure
    if isinstance(failure, native.Cancelled):
        return DeadlineExceeded(str(failure))
    if isinstance(failure, native.BeyondRange):
        return InvalidArgument(str(failure))
    if isinstance(failure, MemoryError):
        return Overloaded(
            "the machine ran out of memory; a lower --memory-budget would prevent this"
        )
    _log.error("a call failed unexpectedly", exc_info=failure)
    return Error("neonrpc has a fault; the device's log has the details")


class Engine:
    """Plans requests. `Exchange` admits and runs those of a server, which share one budget."""

    def __init__(self, threads: int | None, limits: Limits, sysfs: str = "/sys") -> None:
        if threads is not None and not 1 <= threads <= MAX_THREADS:
            raise InvalidArgument(f"threads is {threads}; expected 1 to {MAX_THREADS}")
        self.threads = threads or min(machine.usable_threads(), MAX_THREADS)
        self.limits = limits
        self.sensors = Sensors(Path(sysfs))
        self._surely_fits = min(limits.max_tensor_bytes, limits.memory_budget_bytes)
        self._jobs: dict[Hashable, Job] = {}
        self._job_bytes = 0
        self._lock = threading.Lock()

    def info(self) -> Info:
        return Info(
            __version__,
            platform.machine(),
            machine.cpu_name(),
            native.BACKEND,
            self.threads,
            self.limits.as_dict(),
            tuple(FEATURES),
            cpu_features,
        )

    def compile(self, description: layers.Model) -> tuple[Chain, int]:
        """A model that is yet to be filled, and the bytes that takes besides its own."""
        model = Chain(self.threads, description)
        loading = self._check_tensors(description) + model.packing_bytes
        self.limits.check_memory(loading + model.base_bytes)
        return model, loading

    def plan(self, request: Any, model: Chain | None = None, session: Session | None = None) -> Job:
        """Raises LimitExceeded if the request could never fit. A stream's have their session."""
        if type(request) in KERNELS:
            key = split(request)[0]
            return self._jobs.get(key) or self._plan_kernel(key, request)
        if session:
            assert model
            job = session.plan(request, model)
        elif type(request) is Run:
            assert model
            job = plan_run(request, model)
        else:
            job = _NOTHING if type(request) is Load else self._plan_bench(request, model)
        if job.need + (model.resident_bytes if model else 0) > self._surely_fits:
            crowded = model and job.need + model.resident_bytes > self.limits.memory_budget_bytes
            if model and crowded and model.resident_bytes > model.base_bytes:
                model.recount(forget=True)  # what it keeps for other shapes is in the way
                return self.plan(request, model, session)
            self._check(request, job, model)
        return job

    def planned(self, key: Hashable) -> Job | None:
        """The job of a kernel's call that has been planned lately, by the key from `split`."""
        return self._jobs.get(key)

    def _plan_bench(self, request: Bench, model: Chain | None) -> Job:
        plan = plan_profile if request.profile else plan_bench
        job, output_bytes = plan(request, model, self.threads, self.sensors)
        self.limits.check_tensor("the result", max(output_bytes))
        return job

    def _plan_kernel(self, key: Hashable, request: Kernel) -> Job:
        compiled = compile_kernel(self.threads, request)

        def run(context: Context, request: Kernel, model: None) -> Result:
            return Result(compiled.run(context, split(request)[1]))

        job = Job(compiled.need, compiled.output_bytes, run, compiled)
        self._check(request, job, None)
        size = compiled.table_bytes + 256 * len(compiled.input_bytes) + 32 * len(repr(key))
        if size <= _KEPT_JOB_BYTES:
            with self._lock:
                if len(self._jobs) >= _KEPT_JOBS or self._job_bytes + size > _KEPT_BYTES:
                    self._jobs, self._job_bytes = {}, 0
                self._jobs[key] = job
                self._job_bytes += size
        return job

    def _check_tensors(self, value: Request | layers.Model) -> int:
        total = 0
        for name, tensor in tensors_in(value):
            self.limits.check_tensor(name, tensor.nbytes)
            total += tensor.nbytes
        return total

    def _check(self, request: Request, job: Job, model: Chain | None) -> None:
        self._check_tensors(request)
        self.limits.check_tensor("the result", max(job.output_bytes, default=0))
        self.limits.check_memory(job.need + (model.resident_bytes if model else 0))
