"""The groups of workloads, and the speed that each should have over its best peer."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import decisions
import everyday
import models
import networks
import published
import quantised
import sensors
import workloads
from measure import Goal
from workload import Workload

Makers = Callable[[argparse.Namespace], Iterable[Callable[[], Workload]]]


class Suite(NamedTuple):
    name: str
    title: str
    makers: Makers
    in_time: Goal | None
    in_cycles: Goal | None = None
    cores: tuple[str, ...] = ()  # that it applies to

    def workloads(self, options: argparse.Namespace) -> Iterator[Workload]:
        made = (make() for make in self.makers(options))
        return (
            each for each in made if not options.only or any(t in each.name for t in options.only)
        )


def _with_goal(name: str, title: str, makers: Makers, speed_up: float) -> Suite:
    """The same in time, and in cycles on every core."""
    return Suite(name, title, makers, Goal(speed_up), Goal(speed_up), ("A72", "A76", "A55"))


SUITES = [
    Suite(
        "audio",
        "streaming models",
        lambda o: models.suite(o.models, True),
        Goal(3, 1.5),
        Goal(3, 1.5),
        ("A72",),
    ),
    Suite("networks", "networks", lambda o: networks.suite(o.shift, o.only), None),
    Suite(
        "published",
        "published models",
        lambda o: published.suite(o.models, o.shift),
        Goal(1.15, 0.95),
    ),
    Suite("vision", "vision models", lambda o: models.suite(o.models, False), None),
    Suite("everyday", "everyday shapes", lambda o: everyday.suite(o.shift), None),
    Suite(
        "kernels",
        "kernels",
        lambda o: workloads.suite(o.shift),
        None,
        Goal(1.3, 0.8),
        ("A72", "A76", "A55"),
    ),
    Suite(
        "int8",
        "int8 weights",
        lambda o: quantised.suite(o.models, o.shift),
        Goal(1.1),
        Goal(1.1),
        ("A72", "A76", "A55"),
    ),
    Suite("decisions", "masks and indices", lambda o: decisions.suite(o.shift), None),
    _with_goal("jpeg", "a photograph", lambda o: sensors.photographs(o.models), 1.2),
    _with_goal("nv12", "a camera's frame", lambda o: [partial(sensors.nv12_to_planes, o.shift)], 2),
    _with_goal("stft", "a denoiser's step", lambda o: sensors.denoisers(o.models), 0.9),
    _with_goal("logmel", "a filterbank", lambda o: [partial(sensors.log_mel, 5 + o.shift)], 3),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--suite", nargs="+", choices=[suite.name for suite in SUITES])
    parser.add_argument(
        "--only", nargs="+", metavar="TEXT", help="the workloads with this in their name"
    )
    parser.add_argument("--shift", type=int, default=0, help="add this to the sizes")
    parser.add_argument(
        "--models", type=Path, metavar="FOLDER", help="of more ONNX files; see docs/performance.md"
    )


def chosen(options: argparse.Namespace) -> list[Suite]:
    return [suite for suite in SUITES if suite.name in (options.suite or [suite.name])]


def arguments(options: argparse.Namespace, suite: Suite) -> list[str]:
    """For another process to run one suite in the same way."""
    words = ["--suite", suite.name, "--shift", str(options.shift)]
    words += ["--only", *options.only] if options.only else []
    return words + (["--models", str(options.models.resolve())] if options.models else [])
