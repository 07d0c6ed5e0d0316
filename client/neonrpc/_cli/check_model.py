"""`neonrpc check` for an ONNX file."""

import argparse
import json
import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from .._bench.profile import Profiler, describe_saving
from .._display import describe, printable, table
from .._extras import import_extra
from .model_file import ModelFile
from .target import open_target

if TYPE_CHECKING:
    from .._verify.model_check import Judgement

_DOUBTS = {
    "noise": "Rounding alone changes what decides {!r} greatly, so only a gross error would show.",
    "tie": "Parts of {!r} follow a decision within rounding of a tie, so either side passed.",
    "steps": "The board's steps could not be followed to {!r}, so only a gross error would show.",
    "length": "The length or branch of {!r} is within rounding of a tie, so it was not judged.",
}


def _for_json(error: float) -> float | None:
    return error if math.isfinite(error) else None


def _figure(error: float | None) -> str:
    return "NaN or inf" if error is None else f"{error:.2g}"


def _judged(name: str, judgement: "Judgement") -> dict[str, Any]:
    miss, doubt = judgement.miss, judgement.doubt
    return {
        "name": name,
        "error": _for_json(miss.error),
        "bound": miss.bound,
        "at": miss.at,
        "mostly_rounding": judgement.is_noise,
        "doubt": doubt.name.lower() if doubt else None,
        "passed": judgement.first_wrong is None,
    }


def check_model(options: argparse.Namespace) -> int:
    import_extra("onnxruntime", "check", "checking a model")
    file = ModelFile(options.model, options, options.input)
    from .._verify.model_check import ModelCheck, largest_change

    with open_target(options) as device:
        info, check = device.info(), ModelCheck(file.proto, file.graph, file.frames)
        report: dict[str, Any] = {
            "device": asdict(info),
            "model": options.model,
            "precision": file.precision,
            "frames": len(check.frames),
            "finite": check.is_finite,
        }
        is_narrow = file.precision != "float32"
        with device.load(file.graph) as model:
            trace = check.run(model)
            if is_narrow:
                at_float32 = Profiler(model, check.frames[0]).resident_bytes()
        judgements = check.judge(device, trace)
        outputs = [_judged(name, judgement) for name, judgement in judgements.items()]
        report["followed"] = check.followed
        if wrong := [each.first_wrong for each in judgements.values() if each.first_wrong]:
            frame, tensor = min(wrong, key=lambda each: each[0])
            report["first_wrong_frame"], fault = frame, check.locate(device, trace, frame, tensor)
            report["first_wrong_node"] = fault and fault._asdict() | {
                "error": _for_json(fault.error)
            }
        if is_narrow:
            with device.load(file.graph, precision=file.precision) as model:
                results = check.run(model).results
                report["resident_bytes"] = Profiler(model, check.frames[0]).resident_bytes()
            report["resident_bytes_at_float32"] = at_float32
            for output in outputs:
                cost = largest_change(trace.results[output["name"]], results[output["name"]])
                output["error_at_precision"] = _for_json(cost)
                output["passed"] &= math.isfinite(cost)
    report |= {"passed": all(output["passed"] for output in outputs), "outputs": outputs}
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
            _figure(output["bound"]),
            str(list(output["at"])),
            "ok" if output["passed"] else "FAILED",
            *(_figure(output["error_at_precision"]) for _ in narrow),
        )
        for output in report["outputs"]
    ]
    return table(
        ("output", "error", "bound", "at", "", *(f"error at {each}" for each in narrow)), rows
    )


def _verdict(report: dict[str, Any], is_real: bool) -> str:
    frames = f"{report['frames']} frame{'s' * (report['frames'] != 1)}"
    lines = [
        f"Errors are from onnxruntime's values, over {frames} of {'your' if is_real else 'random'} "
        "data, as shares of the channel's largest.",
        "Each element has its own bound, from how far rounding may move it; the worst is shown.",
    ]
    if report["followed"]:
        lines.append(
            f"Inner tensors that decide something or are quantised: {report['followed']}. "
            "Each was judged, and onnxruntime went on from the board's."
        )
    doubts = [
        f"Rounding alone changes {output['name']!r} greatly, so only a gross error would show."
        for output in report["outputs"]
        if output["mostly_rounding"]
    ]
    doubts += [_DOUBTS[e["doubt"]].format(e["name"]) for e in report["outputs"] if e["doubt"]]
    if not report["finite"]:
        doubts.append("onnxruntime too gives NaNs or infinities; try other data, with --input.")
    lines += doubts
    only_wide = ""
    if (precision := report["precision"]) != "float32":
        narrow, wide = report["resident_bytes"], report["resident_bytes_at_float32"]
        lines.append(describe_saving(precision, narrow, wide))
        if narrow < wide:
            advice = "" if is_real else " Judge it on real data, with --input."
            lines.append(f"{precision} has no bound: its column is what it costs.{advice}")
            only_wide = " at float32"
    if report["passed"] and doubts:
        lines.append(f"{report['model']} agrees with onnxruntime as far as that can be told.")
    elif report["passed"]:
        lines.append(f"{report['model']} is right on this board{only_wide}.")
    elif "first_wrong_frame" not in report:
        lines.append(
            f"It is right at float32, but {precision} makes NaNs or infinities of its own."
        )
    elif fault := report["first_wrong_node"]:
        lines.append(
            f"The first node that goes wrong is {fault['operator']} {fault['node']!r}, in frame "
            f"{report['first_wrong_frame']}: its error is {_figure(fault['error'])}."
        )
    else:
        lines.append(
            f"It goes wrong in frame {report['first_wrong_frame']}, but no one node is over its "
            "bound there: small differences may have added up."
        )
    return "\n".join(map(printable, lines))
