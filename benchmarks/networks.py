"""Three whole networks, against the runtimes that are made for boards."""

import hashlib
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import runtimes
from models import OWN_FOLDER
from neonrpc._contract.tensors import Array
from workload import Workload

HERE = Path(__file__).resolve().parent
_WRITERS = [HERE / f"{name}.py" for name in ("network_files", "architectures", "tflite_file")]
# By arithmetic, the libraries that have it and the file that each reads. ncnn's wheel has no
# quantiser, and MNN's converter fails on the int8 ONNX file.
FILES = {
    "float32": {
        "neonrpc": "float32.onnx",
        "onnxruntime": "float32.onnx",
        "xnnpack": "float32.tflite",
        "ncnn": "float32.bin",
        "mnn": "float32.mnn",
    },
    "float16": {
        "neonrpc": "float32.onnx",
        "xnnpack": "float16.tflite",
        "ncnn": "float32.bin",
        "mnn": "float32.mnn",
    },
    "int8": {"neonrpc": "int8.onnx", "onnxruntime": "int8.onnx", "xnnpack": "int8.tflite"},
}


def digest(*parts: Path | str) -> str:
    """Of these files' contents and these strings."""
    contents = (part.read_bytes() if isinstance(part, Path) else part.encode() for part in parts)
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:20]


def relative_error(outputs: Sequence[Array], expected: Sequence[Array]) -> float:
    """The worst output's root mean square error, as a share of the expected one's."""
    if [y.size for y in outputs] != [y.size for y in expected]:
        return np.inf
    errors = [
        np.linalg.norm(got.ravel() - right.ravel()) / np.linalg.norm(right)
        for got, right in zip(outputs, expected, strict=True)
    ]
    return float(np.max(errors))


class Case(NamedTuple):
    name: str
    size: int

    def __str__(self) -> str:
        return f"{self.name} at {self.size}"

    def folder(self) -> Path:
        """With its files, which are written when first needed."""
        folder = OWN_FOLDER / f"{self.name}_{self.size}"
        stamp = folder / f"written-{digest(*_WRITERS)}"
        if not stamp.exists():
            folder.mkdir(parents=True, exist_ok=True)
            for stale in folder.glob("written-*"):
                stale.unlink()
            command = [sys.executable, str(_WRITERS[0]), self.name, str(self.size), str(folder)]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise SystemExit(f"{self} could not be written:\n{done.stderr[-2000:]}")
            stamp.touch()
        return folder

    def tolerance(self, arithmetic: str) -> float:
        """Each is below the error of the right answer to another picture.

        That is 0.06 for the classifiers, whose last pool averages away much of the picture and of
        the rounding, and over 1 for the detector.
        """
        if self.name == "detector":
            return {"float32": 1e-3, "float16": 0.1, "int8": 0.2}[arithmetic]
        return {"float32": 1e-4, "float16": 0.02, "int8": 0.05}[arithmetic]

    def error(self, outputs: Sequence[Array]) -> float:
        return relative_error(outputs, list(np.load(self.folder() / "expected.npz").values()))

    def check(self, library: str, arithmetic: str, error: float) -> None:
        if not error <= self.tolerance(arithmetic):
            raise SystemExit(f"{self}: {library}'s {arithmetic} answer is off by {error:.2g}")


def cases(shift: int = 0, only: Sequence[str] | None = None) -> list[Case]:
    every = [
        Case("detector", 320 + 32 * shift),
        Case("mobilenetv2", 224 + shift),
        Case("resnet18", 224 + shift),
    ]
    return [case for case in every if not only or any(text in str(case) for text in only)]


def workload(case: Case, arithmetic: str) -> Workload:
    folder = case.folder()
    feeds = dict(np.load(folder / "inputs.npz"))
    set_ups: dict[str, Callable[..., runtimes.Run]] = {
        library: partial(getattr(runtimes, library), folder / file, feeds, arithmetic)
        for library, file in FILES[arithmetic].items()
    }
    return Workload(
        f"{case}, {arithmetic}",
        set_ups.pop("neonrpc"),
        set_ups,
        check=lambda library, fetch: case.check(library, arithmetic, case.error(fetch())),
    )


def suite(shift: int, only: Sequence[str] | None) -> Iterator[Callable[[], Workload]]:
    """For timing, where nobody has float16 arithmetic."""
    for arithmetic in ("float32", "int8"):
        yield from (partial(workload, case, arithmetic) for case in cases(shift, only))
