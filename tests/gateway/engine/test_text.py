"""From tokens to text: however it is cut up, the pieces join to the whole."""

from hypothesis import given
from hypothesis import strategies as st

from gateway.engine.detokenizer import Detokenizer
from gateway.engine.stops import StopMatcher
from tests.support.checkpoints import END, START
from tests.support.engines import BYTES, alone, job
from tests.support.scripted import ScriptedBackend

WORDS = st.text("abc", min_size=1, max_size=4)


@given(st.lists(st.text("abc", max_size=5)), st.lists(WORDS, max_size=4))
def test_the_text_ends_before_the_first_stop_to_be_complete(pieces, stops):
    whole, want = "".join(pieces), "".join(pieces)
    for end in reversed(range(len(whole) + 1)):
        if complete := [stop for stop in stops if whole[:end].endswith(stop)]:
            want = whole[: end - max(map(len, complete))]
    matcher = StopMatcher(stops)
    assert "".join(map(matcher.add, pieces)) + matcher.flush() == want


def test_only_what_may_become_a_stop_is_held_back():
    matcher = StopMatcher(["END"])
    assert [matcher.add(piece) for piece in ("the E", "N", "d. E", "x")] == [
        "the ",
        "",
        "ENd. ",
        "Ex",
    ]


@given(st.binary(max_size=30) | st.text(max_size=10).map(str.encode))
def test_the_pieces_join_to_what_the_tokenizer_decodes(data):
    detokenizer = Detokenizer(BYTES, strip_leading_space=False)
    assert "".join(map(detokenizer.add, data)) + detokenizer.flush() == BYTES.decode(list(data))


def test_special_tokens_leave_no_text_and_the_end_token_counts():
    backend = ScriptedBackend([ord("a"), START, ord("b")])
    reply = alone(job(backend, "x", end_ids={END}))
    assert (reply.text, len(reply.tokens), reply.finish) == ("ab", 4, "stop")


def test_a_stop_on_the_last_allowed_token_is_a_stop():
    reply = alone(job(ScriptedBackend("abc"), "x", max_tokens=3, stops=["bc"]))
    assert (reply.text, reply.finish, reply.stop) == ("a", "stop", "bc")
