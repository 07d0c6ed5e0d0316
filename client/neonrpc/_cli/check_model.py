"""`neonrpc check` for an ONNX file."""

import argparse
import json
import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from .._bench.calls import as_argument, as_results
from .._bench.profile import Profiler, describe_saving
from .._contract.errors import InvalidArgument
from .._contract.results import Info
from .._contract.tensors import Array
from .._device import Device
from .._display import describe, printable, table
from .._extras import import_extra
from .._model import Model
from .._report import describe_arithmetic
from .answers import Head
from .model_file import ModelFile
from .model_names import require_onnx_file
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
    require_onnx_file(options.model, "check needs the ONNX file, to run it in onnxruntime")
    import_extra("onnxruntime", "check", "checking a model")
    files = [*options.files, *options.input]
    file = ModelFile(options.model, options, files)
    from .._verify.model_check import ModelCheck, largest_change

    with open_target(options) as device:
        info = device.info()
        check = ModelCheck(file.proto, file.graph, file.frames_for_graph(device))
        report: dict[str, Any] = {
            "device": asdict(info),
            "model": options.model,
            "precision": file.precision,
            "arithmetic": "float32",
            "asked_arithmetic": file.arithmetic,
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

        def add_costs(key: str, model: Model) -> None:
            results = check.run(model).results
            for output in outputs:
                cost = largest_change(trace.results[output["name"]], results[output["name"]])
                output[key] = _for_json(cost)
                output["passed"] &= math.isfinite(cost)

        if is_narrow:
            with file.loaded(device, file.graph, "float32") as model:
                add_costs("error_at_precision", model)
                report["resident_bytes"] = Profiler(model, check.frames[0]).resident_bytes()
            report["resident_bytes_at_float32"] = at_float32
        if file.arithmetic != "float32":
            try:
                with file.loaded(device, file.graph) as model:
                    report["arithmetic"] = Profiler(model, check.frames[0]).arithmetic()
                    if report["arithmetic"] != "float32":
                        add_costs("error_at_arithmetic", model)
            except InvalidArgument as error:  # these frames have run, in all but this arithmetic
                report |= {"arithmetic": file.arithmetic, "arithmetic_fault": str(error)}
        answer = ""
        if file.head and "arithmetic_fault" not in report:
            answer = _answer(device, file, file.head, check.frames[0])
    passed = all(output["passed"] for output in outputs) and "arithmetic_fault" not in report
    report |= {"passed": passed, "outputs": outputs}
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        verdict = _verdict(report, info, bool(files))
        if file.picture:
            verdict = f"The board prepared the picture, and onnxruntime was given that.\n{verdict}"
        print(*filter(None, (describe(info), answer, _table(report), verdict)), sep="\n\n")
    return int(not report["passed"])


def _answer(device: Device, file: ModelFile, head: Head, made_up: dict[str, Array]) -> str:
    first = made_up | {name: x[0, ...] for name, x in file.frames_for_whole(device).items()}
    with file.loaded(device, file.whole) as model, model.stream() as stream:
        outputs = dict(zip(file.outputs, as_results(stream.step(as_argument(first))), strict=True))
    heading = "The first frame's answer follows from the output that is judged below:"
    return f"{heading}\n{head.describe(head.answers(outputs))}"


def _costs(report: dict[str, Any]) -> dict[str, str]:
    """The keys of the costs that each output has, and what they are the costs of."""
    causes = {
        "error_at_precision": report["precision"],
        "error_at_arithmetic": f"{report['arithmetic']} arithmetic",
    }
    return {key: cause for key, cause in causes.items() if key in report["outputs"][0]}


def _table(report: dict[str, Any]) -> str:
    costs = _costs(report)
    rows = [
        (
            output["name"],
            _figure(output["error"]),
            _figure(output["bound"]),
            str(list(output["at"])),
            "ok" if output["passed"] else "FAILED",
            *(_figure(output[key]) for key in costs),
        )
        for output in report["outputs"]
    ]
    return table(
        ("output", "error", "bound", "at", "", *(f"error at {each}" for each in costs.values())),
        rows,
    )


def _verdict(report: dict[str, Any], info: Info, is_real: bool) -> str:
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
    unbounded = []
    if (precision := report["precision"]) != "float32":
        narrow, wide = report["resident_bytes"], report["resident_bytes_at_float32"]
        lines.append(describe_saving(precision, narrow, wide))
        if narrow < wide:
            unbounded.append(precision)
    if note := describe_arithmetic(report["asked_arithmetic"], report["arithmetic"], info):
        lines.append(note)
    costs = _costs(report)
    if "error_at_arithmetic" in costs:
        unbounded.append(costs["error_at_arithmetic"])
    advice = "" if is_real else " Judge it on real data, with --input."
    lines += [f"{each} has no bound: its column is what it costs.{advice}" for each in unbounded]
    only_wide = " at float32" if unbounded else ""
    if report["passed"] and doubts:
        lines.append(f"{report['model']} agrees with onnxruntime as far as that can be told.")
    elif report["passed"]:
        lines.append(f"{report['model']} is right on this board{only_wide}.")
    elif "first_wrong_frame" not in report:
        spoilers = [costs[key] for key in costs if any(e[key] is None for e in report["outputs"])]
        if spoilers:
            lines.append(
                f"It is right at float32, but {spoilers[0]} makes NaNs or infinities of its own."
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
    if "arithmetic_fault" in report:
        lines.append(
            f"With {report['arithmetic']} arithmetic it FAILED: {report['arithmetic_fault']}"
        )
    return "\n".join(map(printable, lines))
