from dataclasses import fields

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.federation.faults import PeerError
from scrapy_fedfresh.federation.identity import Identity
from scrapy_fedfresh.federation.messages import (
    KINDS,
    Blobs,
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
    int: COUNTS,
    bytes: st.binary(),
    str: st.text(),
    Seats: st.lists(COUNTS).map(tuple),
    Blobs: st.lists(st.binary()).map(tuple),
}
MESSAGES = st.one_of(st.builds(kind, *(VALUES[f.type] for f in fields(kind))) for kind in KINDS)


@quick
@given(MESSAGES)
def test_a_message_survives_encoding_and_not_truncation(message):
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


def test_a_signature_covers_every_byte_the_stage_scope_sender_and_federation():
    charter = Parameters(Identity.generate(), by_secret(), 3)
    frame, sender = charter.sign(Sharers((0, 1)), b"round"), charter.identity.public
    assert charter.verify(Sharers, frame, b"round", sender) == Sharers((0, 1))
    altered = [frame[:i] + bytes([frame[i] ^ 1]) + frame[i + 1 :] for i in range(len(frame))]
    for reader, *arguments in [
        (charter, Survivors, frame, b"round", sender),
        (charter, Sharers, frame, b"another round", sender),
        (charter, Sharers, frame, b"round", Identity.generate().public),
        (Parameters(charter.identity, by_secret("other"), 3), Sharers, frame, b"round", sender),
        *((charter, Sharers, bad, b"round", sender) for bad in altered),
    ]:
        with pytest.raises(PeerError):
            reader.verify(*arguments)
