"""`neonrpc check` for an ONNX file."""

import argparse
import json
import math
from dataclasses import asdict
from typing import Any

from .._display import describe, printable, table
from .._extras import import_extra
from .model_file import ModelFile
from .target import open_target


def _for_json(error: float) -> float | None:
    return error if math.isfinite(error) else None


def _figure(error: float | None) -> str:
    return "NaN or inf" if error is None else f"{error:.2g}"


def check_model(options: argparse.Namespace) -> int:
    import_extra("onnxruntime", "check", "checking a model")
    file = ModelFile(options.model, options, options.input)
    from .._verify.model_check import ModelCheck
    from .._verify.onnx_reference import BOUND

    with open_target(options) as device:
        info, check = device.info(), ModelCheck(file.proto, file.graph, file.frames)
        trace = check.run(device, "float32")
        outputs: list[dict[str, Any]] = [
            {
                "name": name,
                "error": _for_json(max(own)),
                "bound": BOUND,
                "passed": max(own) <= BOUND,
            }
            for name, own in check.errors(trace).items()
        ]
        if file.precision != "float32":
            costs = check.errors(check.run(device, file.precision))
            for output in outputs:
                output["error_at_precision"] = _for_json(max(costs[output["name"]]))
        report: dict[str, Any] = {
            "device": asdict(info),
            "model": options.model,
            "precision": file.precision,
            "frames": len(check.frames),
            "finite": check.is_finite,
            "passed": all(output["passed"] for output in outputs),
            "outputs": outputs,
        }
        if not report["passed"]:
            report["first_wrong_frame"], fault = check.locate(device, trace)
            report["first_wrong_node"] = fault and fault._asdict() | {
                "error": _for_json(fault.error)
            }
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        print(describe(info), _table(report), _verdict(report, bool(options.input)), sep="\n\n")
    return int(not report["passed"])


def _table(report: dict[str, Any]) -> str:
    narrow = [report["precision"]] * (report["precision"] != "float32")
    rows = [
        (
            output["name"],
            _figure(output["error"]),
            f"{output['bound']:g}",
            "ok" if output["passed"] else "FAILED",
            *(_figure(output["error_at_precision"]) for _ in narrow),
        )
        for output in report["outputs"]
    ]
    return table(("output", "error", "bound", "", *(f"error at {each}" for each in narrow)), rows)


def _verdict(report: dict[str, Any], is_real: bool) -> str:
    frames = f"{report['frames']} frame{'s' * (report['frames'] != 1)}"
    data = f"{frames} of {'your' if is_real else 'random'} data"
    lines = [f"Errors are from onnxruntime's values, as shares of the largest, over {data}."]
    if not report["finite"]:
        lines.append("onnxruntime too gives NaNs or infinities; try other data, with --input.")
    if report["precision"] != "float32":
        advice = "" if is_real else " Judge it on real data, with --input."
        lines.append(f"{report['precision']} has no bound: its column is what it costs.{advice}")
    if report["passed"] and not report["finite"]:
        lines.append(f"{report['model']} agrees with onnxruntime wherever that is finite.")
    elif report["passed"]:
        lines.append(f"{report['model']} is right on this board.")
    elif fault := report["first_wrong_node"]:
        lines.append(
            f"The first node that goes wrong is {fault['operator']} {fault['node']!r}, in frame "
            f"{report['first_wrong_frame']}: its error is {_figure(fault['error'])}."
        )
    else:
        lines.append(
            f"It goes wrong in frame {report['first_wrong_frame']}, but no one node is over the "
            "bound there: small differences have added up in the state."
        )
    return "\n".join(map(printable, lines))
