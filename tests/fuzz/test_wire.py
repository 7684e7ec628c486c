"""What arrives from a device's standard output."""

import io
import json

import pytest
from hypothesis import strategies as st

from stella_cli.runtime.errors import StellaError
from stella_cli.runtime.wire import MARK, Closed, Link
from tests.fuzz.caps import JSON, fuzz, made_of, spelt

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
MESSAGES = st.lists(st.tuples(st.text() | st.just(MARK.decode()), st.none() | st.binary() | st.just(MARK)), max_size=4)


def received(data):
    """Every message up to the end of the link. Silent, which a user would wait out, is a failure."""
    link, messages = Link(io.BufferedReader(io.BytesIO(data)), io.BytesIO()), []
    while True:
        try:
            messages.append(link.receive(30))
        except StellaError as error:
            messages.append({"raised": str(error)})
        except Closed:
            return messages


@fuzz(60, messages=MESSAGES, banner=made_of("pi@stella ", "{}", "\n", "\r", "\x1b[1m", " "), cut=st.floats(0, 1))
def test_messages_come_whole_through_a_banner_or_not_at_all(messages, banner, cut):
    out = io.BytesIO()
    sender = Link(io.BytesIO(), out)
    for text, payload in messages:
        out.write(spelt(banner).encode())
        sender.send(payload, text=text)
    sent = [{"text": text} | ({} if payload is None else {"payload": payload}) for text, payload in messages]
    assert received(out.getvalue()) == sent
    before_the_cut = received(out.getvalue()[: int(cut * out.tell())])
    assert before_the_cut == sent[: len(before_the_cut)]


GARBLED = st.one_of(
    JSON.map(json.dumps),
    st.dictionaries(st.sampled_from(["payload", "error", "result"]), JSON).map(json.dumps),
    made_of("[", "{", '"', "9", "\\", ":", "\n").map(spelt),
)


@fuzz(100, lines=st.lists(GARBLED, max_size=3), tail=st.binary(max_size=8))
def test_a_garbled_message_ends_the_link_at_once(lines, tail):
    for message in received(b"".join(MARK + line.encode() + b"\n" for line in lines) + tail):
        assert isinstance(message.get("payload", b""), bytes)
