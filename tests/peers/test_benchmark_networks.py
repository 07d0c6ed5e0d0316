"""The networks that the benchmarks race, and the check on each library's answer."""

import math

import pytest

import neonrpc
import networks
import peers
from architectures import BUILDERS, INPUT, Network
from network_files import picture

pytestmark = pytest.mark.filterwarnings("ignore")  # the peers' own


@pytest.mark.parametrize(
    ("case", "multiply_adds"), list(zip(networks.cases(), [1.09e9, 0.301e9, 1.81e9], strict=True))
)
def test_a_network_has_its_usual_work_and_fails_on_another_picture(case, multiply_adds):
    net = Network(picture(case.size))
    outputs = BUILDERS[case.name](net)
    work = sum(
        net.stored[inputs[1]].size * math.prod(net.values[results[0]].shape[2:])
        for operator, inputs, results, _ in net.nodes
        if operator in ("Conv", "Gemm")
    )
    assert work == pytest.approx(multiply_adds, rel=0.005)

    feeds = {INPUT: picture(case.size, seed=1)}
    wrong = peers.session_for(peers.onnx_model(net.nodes, feeds, net.stored, outputs)).run(
        None, feeds
    )
    error = networks.relative_error(wrong, [net.values[name].numpy() for name in outputs])
    for arithmetic in networks.FILES:
        with pytest.raises(SystemExit, match="is off by"):
            case.check("a library", arithmetic, error)


def test_every_library_gets_the_detector_right(tmp_path, monkeypatch):
    monkeypatch.setattr(networks, "OWN_FOLDER", tmp_path)
    for arithmetic in ("float32", "int8"):
        workload = networks.workload(networks.Case("detector", 96), arithmetic)
        assert workload.checked_runs(neonrpc.local(1)).keys() == networks.FILES[arithmetic].keys()
