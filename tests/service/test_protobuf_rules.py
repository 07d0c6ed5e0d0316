"""However a message is encoded, the reader finds in it what protobuf's own parser does."""

import pytest

from neonrpc._contract.contents import with_tensors
from neonrpc._contract.errors import InvalidArgument
from neonrpc._wire.methods import CALLS, messages
from neonrpc._wire.reader import Reader, _next_field, _packed
from neonrpc._wire.schema import DELIMITED, FIXED64, RESULT, TRANSFER, VARINT
from neonrpc._wire.writer import field_head, varints
from raw import tensor, unary
from samples import as_part, valid_requests


def framed(number, wire_type, value):
    if wire_type == DELIMITED:
        return field_head(number, len(value)) + bytes(value)
    tag = varints(number << 3 | wire_type)
    return tag + (varints(value) if wire_type == VARINT else bytes(value))


def reencoded(descriptor, data, random):
    """Its fields, with some split, unpacked, widened, overridden or followed by a zero."""
    at, written = 0, []
    while at < len(data):
        number, wire_type, value, at = _next_field(memoryview(data), at)
        field, is_changed = descriptor.fields_by_number[number], random.between(0, 3) == 0
        values = [value]
        if field.message_type:
            inner = reencoded(field.message_type, bytes(value), random)
            cut = random.between(0, len(inner))
            values = [b"".join(inner)]
            if is_changed and not field.is_repeated:
                values = [b"".join(inner[:cut]), b"".join(inner[cut:])]
            if field.containing_oneof and random.pick(False, True):
                rival = random.pick(*field.containing_oneof.fields)
                written.append(framed(rival.number, DELIMITED, b""))
        elif is_changed and field.is_repeated:
            wire_type = FIXED64 if field.type == field.TYPE_DOUBLE else VARINT
            values = _packed(value, wire_type, len(value))
        elif is_changed:
            zero = {VARINT: 0, FIXED64: bytes(8), DELIMITED: b""}[wire_type]
            other = {VARINT: 77, FIXED64: b"\x01" * 8, DELIMITED: b"other"}[wire_type]
            values = random.pick([other, value], [zero, value], [other, value], [value, zero])
            if field.enum_type:
                values[-1] += random.between(0, 1) << 32
        written += [framed(number, wire_type, each) for each in values]
    return written


def read(data):
    reader = Reader(defers=True)
    try:
        value = reader.read(TRANSFER, data)
    except InvalidArgument:
        return None
    contents = with_tensors(value, lambda array: (array.dtype, array.shape, array.tobytes()))
    return repr(contents), [array.shape for array in reader.deferred]


@pytest.mark.parametrize("name", CALLS)
def test_it_agrees_with_the_stock_parser(random, name):
    accepted = 0
    for _ in range(60):
        plain = as_part(valid_requests(random)[name]).SerializeToString()
        data = b"".join(reencoded(messages.TransferRequest.DESCRIPTOR, plain, random))
        expected = read(messages.TransferRequest.FromString(data).SerializeToString())
        assert read(data) == expected
        accepted += expected is not None
    assert accepted > 20


def test_an_explicit_zero_wins(server):
    request = messages.AddBiasRequest(x=tensor([[0, 0, 0]]), bias=tensor([1, 2, 3]), start=2)
    data = request.SerializeToString() + framed(3, VARINT, 0)
    with server.channel() as channel:
        assert unary(channel, "AddBias", data).outputs[0] == tensor([[1, 2, 3]])


@pytest.mark.parametrize("value", [3, 2**32, 2**32 + 3, 2**63, -1])
def test_unsigned_fields_have_their_own_widths(value):
    counts = framed(2, VARINT, value) + framed(5, VARINT, value)
    data = framed(4, DELIMITED, counts + framed(3, DELIMITED, b"") + framed(4, DELIMITED, b""))
    got, expected = Reader(False).read(RESULT, data), messages.Result.FromString(data)
    for name in ("threads", "resident_bytes"):
        assert getattr(got.benchmark, name) == getattr(expected.benchmark, name)


def test_no_field_has_the_number_zero():
    with pytest.raises(InvalidArgument, match="not a valid Result"):
        Reader(False, strict=False).read(RESULT, b"\x00\x01")
