"""Whatever arrives, the answer is a clear status: never a crash, a hang or INTERNAL."""

import grpc
import numpy as np
import pytest

from neonrpc._contract.requests import Feed, ReadState, Reset
from neonrpc._wire.methods import CALLS, messages
from raw import neg_header, streamed, tensor, unary
from samples import as_message, as_part, nested, valid_requests
from servers import Server, wait_for

CLEAR = {"INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "NOT_FOUND", "OUT_OF_RANGE"}
INTEGERS = [0, 1, 2, 3, 5, 77, -1, 2**31 - 1, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 0.5, 3.0, 1e-300, 1e9, 1e300, float("inf"), float("nan")]
TEXTS = ["", "x", "a", "x+", "exp(" * 99, "\0", "é" * 5000]


@pytest.fixture(scope="module")
def target():
    with Server("--memory-budget", "32MiB") as server, server.channel() as channel:
        yield channel
        wait_for(server.is_idle)
        assert '"error"' not in server.log


def spoil(message, random):
    """Changes one field, anywhere in the message, to something awkward."""
    owner = random.pick(*nested(message))
    if not owner.DESCRIPTOR.fields:
        return
    field = random.pick(*owner.DESCRIPTOR.fields)
    current = getattr(owner, field.name)
    if field.message_type and field.is_repeated and random.pick(False, True):
        current.add()
    elif field.message_type or random.between(0, 6) == 0:
        owner.ClearField(field.name)
    else:
        choices = {
            field.TYPE_BYTES: [b"", b"abc", bytes(24)],
            field.TYPE_STRING: TEXTS,
            field.TYPE_DOUBLE: REALS,
            field.TYPE_BOOL: [False, True],
            field.TYPE_INT64: INTEGERS,
        }
        value = random.pick(*choices.get(field.type, [0, 1, 2, 3, 4, 99]))
        if not field.is_repeated:
            setattr(owner, field.name, value)
        elif current and random.between(0, 2):
            current[random.between(0, len(current) - 1)] = value
        else:
            current.append(value)
    # Half of the time a tensor is made whole again, so that the fault reaches the operator.
    if isinstance(owner, messages.Tensor) and random.pick(False, True):
        count = np.prod(owner.shape, dtype=float)
        if 0 <= count < 9999:
            owner.data = bytes(int(count) * (1 if owner.dtype == messages.DATA_TYPE_UINT8 else 4))


def outcome(call, *arguments):
    try:
        replies = call(*arguments)
    except grpc.RpcError as failure:
        code, details = failure.code().name, failure.details()
    else:
        refusals = (
            [reply.refusal for reply in replies if reply.HasField("refusal")]
            if isinstance(replies, list)
            else []
        )
        if not refusals:
            return "OK"
        code, details = refusals[0].code, refusals[0].details
    assert code in CLEAR, (details, arguments)
    assert details
    return code


@pytest.mark.parametrize("name", CALLS)
def test_spoiled_calls(target, random, name):
    rpc, _ = CALLS[name]
    assert outcome(unary, target, rpc, as_message(valid_requests(random)[name])) == "OK"
    seen = set()
    for _ in range(250):
        request = as_message(valid_requests(random)[name])
        for _ in range(random.between(1, 3)):
            spoil(request, random)
        if random.between(0, 3):
            seen.add(outcome(unary, target, rpc, request))
        else:
            seen.add(
                outcome(streamed, target, "Transfer", [messages.TransferRequest(**{name: request})])
            )
    assert {"OK", "INVALID_ARGUMENT"} <= seen


def test_spoiled_streams(target, random):
    seen = set()
    for _ in range(250):
        opening = valid_requests(random)["open"]
        parts = [
            opening,
            Feed(random(2, 2, 3)),
            ReadState(),
            Reset(opening.state),
            Feed(random(1, 2, 3)),
        ]
        requests = list(map(as_part, parts))
        spoil(random.pick(*requests), random)
        seen.add(outcome(streamed, target, "Stream", requests))
    assert {"OK", "INVALID_ARGUMENT"} <= seen


def test_bytes_that_are_not_protobuf(target, random):
    for _ in range(15):
        noise = b"\x0a\xff" + random.bytes(random.between(0, 40)).tobytes()
        for rpc, _ in CALLS.values():
            assert outcome(unary, target, rpc, noise) == "INVALID_ARGUMENT"
        for rpc in ("Transfer", "Stream"):
            assert outcome(streamed, target, rpc, [noise]) == "INVALID_ARGUMENT"


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([], "ended after 0"),
        ([16, 8], "ended after 24"),
        ([16, 0, 16], "ended after 16"),
        ([16, 17], "run past"),
        ([32, 4], "follows the last chunk"),
    ],
)
def test_chunks_cut_short_or_in_excess(target, sizes, message):
    with pytest.raises(grpc.RpcError, match=message) as failure:
        streamed(
            target,
            "Transfer",
            [neg_header(8), *(messages.TransferRequest(chunk=bytes(size)) for size in sizes)],
        )
    assert failure.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_chunks_may_be_of_any_size(target):
    data = np.float32([1, 2]).tobytes()
    (reply,) = streamed(
        target,
        "Transfer",
        [neg_header(2), *(messages.TransferRequest(chunk=part) for part in (data[:3], data[3:]))],
    )
    assert reply.result.outputs[0] == tensor([-1, -2])


def test_long_details_keep_their_status(target):
    variables = [{"name": f"v{index}" * 20, "value": tensor(1)} for index in range(500)]
    assert (
        outcome(unary, target, "Evaluate", messages.EvaluateRequest(text="x", variables=variables))
        == "INVALID_ARGUMENT"
    )


def test_a_stock_stub_moves_an_image_in_one_message(server, random):
    x = random(3, 640, 640)
    with server.channel() as channel:
        assert unary(
            channel,
            "Elementwise",
            messages.ElementwiseRequest(function="FUNCTION_NEG", operands=[tensor(x)]),
        ).outputs[0] == tensor(-x)
        too_wide = messages.ElementwiseRequest(
            function="FUNCTION_ADD", operands=[tensor(np.ones((3000, 1))), tensor(np.ones(3000))]
        )
        assert outcome(unary, channel, "Elementwise", too_wide) == "OUT_OF_RANGE"
