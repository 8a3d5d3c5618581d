import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple, fields

from scrapy_fedfresh.federation.identity import Identity
from scrapy_fedfresh.federation.messages import (
    KINDS,
    Blobs,
    Count,
    PeerError,
    Seats,
    Sharers,
    Survivors,
    decode,
    encode,
)
from scrapy_fedfresh.federation.parameters import Parameters
from tests.federation.nodes import by_secret

quick = settings(derandomize=True, max_examples=200, deadline=None, database=None)
COUNTS = st.integers(0, 2**32 - 1)
VALUES = {
    Count: COUNTS,
    bytes: st.binary(),
    str: st.text(),
    Seats: st.lists(COUNTS).map(tuple),
    Blobs: st.lists(st.binary()).map(tuple),
}
MESSAGES = st.one_of(st.builds(kind, *(VALUES[f.type] for f in fields(kind))) for kind in KINDS)


@quick
@given(MESSAGES)
def test_a_message_survives_encoding_and_not_truncation(message):
    assert encode(message) == msgpack.packb(astuple(message))
    assert decode(type(message), encode(message)) == message
    with pytest.raises(PeerError):
        decode(type(message), encode(message)[:-1])


@quick
@given(st.sampled_from(KINDS), st.binary() | MESSAGES.map(encode))
def test_any_bytes_give_a_sound_message_or_a_peer_error(kind, body):
    try:
        message = decode(kind, body)
    except PeerError:
        return
    assert decode(kind, encode(message)) == message


@pytest.mark.parametrize("body", [[], [[1], 2], [[-1]], [[2**32]], [[True]], [[1.0]], [b"1"], {}])
def test_a_body_of_the_wrong_shape_is_malformed(body):
    with pytest.raises(PeerError, match="a Sharers message is malformed"):
        decode(Sharers, msgpack.packb(body))


def test_a_signature_covers_every_byte_the_stage_scope_sender_and_federation():
    parameters = Parameters(Identity.generate(), by_secret(), 3)
    frame, sender = parameters.sign(Sharers((0, 1)), b"round"), parameters.identity.public
    assert parameters.verify(Sharers, frame, b"round", sender) == Sharers((0, 1))
    altered = [frame[:i] + bytes([frame[i] ^ 1]) + frame[i + 1 :] for i in range(len(frame))]
    for reader, *arguments in [
        (parameters, Survivors, frame, b"round", sender),
        (parameters, Sharers, frame, b"another round", sender),
        (parameters, Sharers, frame, b"round", Identity.generate().public),
        (Parameters(parameters.identity, by_secret("other"), 3), Sharers, frame, b"round", sender),
        *((parameters, Sharers, bad, b"round", sender) for bad in altered),
    ]:
        with pytest.raises(PeerError):
            reader.verify(*arguments)
