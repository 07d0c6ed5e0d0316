"""Check that a board gives right answers, for an ONNX file or for every kernel.

A file also runs here in onnxruntime, over several frames if it has state. Each element of an
output may differ by as much as float32's rounding can move it. If one differs by more, the first
node that goes wrong is named. It takes the files and flags of `run`.

With no file, each kernel meets float64 references, at edge sizes and special values. A bound of
0 ULP means correctly rounded, and a relative error is a share of the largest exact value.

The exit status is 1 if anything fails.

examples:
  neonrpc check ssh://pi@board
  neonrpc check ssh://pi@board yolov8n.onnx photo.jpg --std 255 --head yolov8
  neonrpc check pi.local vad.onnx --shape input=1x576 --constant sr=16000 --state state=stateN
"""

import argparse
import json
import math
from dataclasses import asdict
from typing import Any

from .._contract.errors import DeadlineExceeded, Error, Unauthenticated, Unavailable
from .._device import Device
from .._display import describe, table
from .._verify.checks import CHECKS, Check, Trial
from .check_model import check_model
from .model_flags import add_model_flags, refuse_model_flags
from .progress import with_progress
from .target import add_json, add_target, open_target


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument("model", metavar="MODEL", nargs="?", help="an ONNX file")
    add_json(parser)
    add_model_flags(parser)


def _outcome(device: Device, check: Check) -> dict[str, Any]:
    error, problem = math.inf, None
    try:
        error = max(check.errors(Trial(device)))
    except (Unavailable, Unauthenticated, DeadlineExceeded):
        raise
    except (Error, ValueError, IndexError) as failure:  # a refusal, or an answer of the wrong form
        problem = str(failure)
    if error == math.inf:
        problem = problem or "a special value or a shape is wrong"
    return {
        "name": check.name,
        "error": None if problem else error,
        "bound": check.bound,
        "unit": check.unit,
        "passed": error <= check.bound,
        "problem": problem,
    }


def main(options: argparse.Namespace) -> int:
    if options.model:
        return check_model(options)
    refuse_model_flags(options, "needs an ONNX file")
    with open_target(options) as device:
        info = device.info()
        outcomes = [_outcome(device, check) for check in with_progress(CHECKS, lambda c: c.name)]
    failed = [outcome for outcome in outcomes if not outcome["passed"]]
    if options.json:
        report = {"device": asdict(info), "passed": not failed, "kernels": outcomes}
        print(json.dumps(report, indent=2))
        return int(bool(failed))
    rows = [
        (
            outcome["name"],
            "-" if outcome["problem"] else f"{outcome['error']:.3g}",
            f"{outcome['bound']:g}",
            outcome["unit"],
            "ok" if outcome["passed"] else "FAILED",
        )
        for outcome in outcomes
    ]
    print(
        describe(info),
        table(("kernel", "worst error", "bound", "", ""), rows),
        "",
        sep="\n\n",
        end="",
    )
    for outcome in failed:
        print(f"{outcome['name']}: {outcome['problem'] or 'the error is over its bound'}")
    print(f"{len(outcomes) - len(failed)} of {len(outcomes)} passed")
    return int(bool(failed))
