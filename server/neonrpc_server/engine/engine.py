"""What every front door calls."""

import logging
import platform
import threading
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from neonrpc._contract.abilities import DTYPE_NAMES, OPERATORS
from neonrpc._contract.errors import DeadlineExceeded, Error, InvalidArgument, Overloaded
from neonrpc._contract.requests import Bench, Infer, Kernel, Load, Run
from neonrpc._contract.results import Info, Result
from neonrpc._contract.version import __version__

from .. import machine
from ..backend import cpu_features, native
from ..compiler.emit import compile_graph
from ..compiler.front_end.chain import Facts
from ..compiler.front_end.kernels import KERNELS, graph_of, split
from ..compiler.target import Meter, Payer, Target
from ..limits import MAX_THREADS, Limits
from ..sensors import Sensors
from .bench import plan_bench
from .job import Job
from .model import Model, Shared, data_bytes, output_shape
from .plan import Plan
from .profile import plan_profile
from .session import Session

_log = logging.getLogger("neonrpc")
# docs/protocol.md says what each offers.
FEATURES = (
    "arithmetic",
    "cell_curves",
    "conv_groups",
    "digests",
    "graph",
    "initial_state",
    "lanes",
    "model_lookup",
    "named_models",
    "pictures",
    "precision",
    "profile",
    "reshape",
    "sound",
    "stateless_streams",
    "types",
)
# Callers tend to repeat their shapes, so small kernels' plans are kept, outside the budget.
_KEPT_PLANS, _KEPT_BYTES, _KEPT_PLAN_BYTES = 128, 4 << 20, 512 << 10


def explain(failure: Exception) -> Error:
    """The error that a caller sees. What is not foreseen is our fault, and never theirs."""
    if isinstance(failure, Error):
        return failure
    if isinstance(failure, native.Cancelled):
        return DeadlineExceeded(str(failure))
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
        self.shared = Shared(self.threads, limits)
        self.plans: dict[Hashable, Plan] = {}  # of kernels, by the key from `split`
        self._plan_bytes = 0
        self._lock = threading.Lock()

    def info(self) -> Info:
        return Info(
            __version__,
            platform.machine(),
            machine.cpu_name(),
            native.BACKEND,
            self.threads,
            self.limits.as_dict(),
            FEATURES,
            cpu_features,
            OPERATORS,
            DTYPE_NAMES,
        )

    def plan(
        self, request: Any, payer: Payer, model: Model | None = None, session: Session | None = None
    ) -> Job:
        """Raises LimitExceeded if the request could never fit. A stream's have their session."""
        kind = type(request)
        if kind in KERNELS:
            plan = self._kernel_plan(request, payer)

            def run(payer: Payer, request: Kernel, model: None) -> Result:
                return Result(plan.run(payer.context, split(request)[1]))

            return Job(plan.need + plan.program.table_bytes, plan.output_bytes, run)
        if session:
            assert model
            job = session.plan(request, payer, model)
        elif kind is Run:
            assert model
            plan = model.plan(request, payer)
            job = Job(plan.need, plan.output_bytes, _run_model)
        elif kind is Bench:
            job = self._plan_bench(request, payer, model)
        elif kind is Infer:
            job = Job(data_bytes(request), (), self._infer)
        else:
            assert kind is Load
            job = Job(0, (), lambda *_: Result())
        if model and job.need + model.footprint.total_bytes > self.limits.memory_budget_bytes:
            if model.forget_other_shapes():
                return self.plan(request, payer, model, session)
            self.limits.check_memory(job.need + model.footprint.total_bytes)
        self.limits.check_memory(job.need)
        return job

    def _infer(self, payer: Payer, request: Infer, model: None) -> Result:
        return Result(shape=output_shape(self.shared, request.model, request.shape, payer))

    def _plan_bench(self, request: Bench, payer: Payer, model: Model | None) -> Job:
        def plan(payer: Payer, call: Any, model: Model | None) -> Plan:
            if model:
                return model.plan(call, payer)
            if type(call) not in KERNELS:
                raise InvalidArgument("call must be a kernel's call, or run")
            return self._kernel_plan(call, payer)

        planner = plan_profile if request.profile else plan_bench
        return planner(request, payer, model, plan, self.threads, self.sensors)

    def _kernel_plan(self, request: Kernel, payer: Payer) -> Plan:
        key = split(request)[0]
        if plan := self.plans.get(key):
            return plan
        self.limits.check_tensors(request)
        target = Target(Meter(payer, self.limits), self.threads)
        graph = graph_of(request, target, self.shared.constants)
        self.limits.check_tensor("the result", max(value.type.nbytes for value in graph.outputs))
        program = compile_graph(graph, target, self.shared.constants)
        moved_bytes = sum(each.nbytes for each in (*program.inputs, *program.outputs))
        plan = Plan(program, Facts((), (), "", [moved_bytes]))
        self.limits.check_memory(plan.need + program.table_bytes)
        size = (
            program.table_bytes
            + program.step_bytes
            + 256 * len(program.inputs)
            + 32 * len(repr(key))
        )
        if size <= _KEPT_PLAN_BYTES:
            with self._lock:
                if len(self.plans) >= _KEPT_PLANS or self._plan_bytes + size > _KEPT_BYTES:
                    self.plans.clear()
                    self._plan_bytes = 0
                self.plans[key] = plan
                self._plan_bytes += size
        return plan


def _run_model(payer: Payer, request: Run, model: Model) -> Result:
    plan = model.plan(request, payer)
    return Result(plan.run(payer.context, plan.arguments(request)))
