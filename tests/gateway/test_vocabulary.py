import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from gateway.engine.detokenizer import Detokenizer
from gateway.vocabulary import Vocabulary
from tests.support.checkpoints import SPECIALS
from tests.support.engines import BYTES


@pytest.fixture(scope="module")
def llama_like():
    """Pieces with a space mark, bytes as a fallback, and a BOS."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{b:02X}>" for b in range(256)), "▁", "a", "▁a"]
    ids = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(ids, [("▁", "a")], byte_fallback=True))
    tokenizer.add_special_tokens(pieces[:3])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(left=1),
        ]
    )
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return Vocabulary(tokenizer, {"bos_token": "<s>"}, {2})


@given(st.lists(st.sampled_from([*SPECIALS, "<|", "end|>", "<", "\ufdd0"]) | st.text(max_size=3)))
def test_protected_text_is_encoded_as_its_bytes(parts):
    text = "".join(parts)
    assert BYTES.encode(f"<|turn|>{BYTES.escape_special_tokens(text)}<|end|>") == [
        258,
        *text.encode(),
        256,
    ]


def test_protecting_adds_no_space_where_pieces_carry_a_space_mark(llama_like):
    ids = llama_like.encode("a</s>" + llama_like.escape_special_tokens("a</s> a"))
    assert ids.count(2) == 1
    assert llama_like.decode(ids) == "a</s>a</s> a"


@pytest.mark.parametrize("text", ["a", "<s>a"])
def test_a_framed_text_has_one_bos(llama_like, text):
    ids = llama_like.encode(text, add_special_tokens=True)
    assert (ids[0], ids.count(1)) == (1, 1)


@pytest.mark.parametrize(("strip_leading_space", "want"), [(True, "a é🦊 a"), (False, " a é🦊 a")])
def test_only_a_new_text_loses_its_leading_space(llama_like, strip_leading_space, want):
    detokenizer = Detokenizer(llama_like, strip_leading_space=strip_leading_space)
    assert "".join(map(detokenizer.add, llama_like.encode("a é🦊 a"))) == want


def test_an_id_that_the_tokenizer_lacks_has_no_text():
    assert BYTES.piece(270) == b""
