"""The ids that an embedder is given, against those that transformers' tokenizers make."""

from dataclasses import replace
from itertools import product

import pytest
from tokenizers import Tokenizer, processors

from backends.checkpoint.checkpoint import Source
from backends.loader.open_checkpoint import open_checkpoint
from gateway.requests.embedding_inputs import Truncation, tokenize_pairs, tokenize_texts
from gateway.vocabulary import Vocabulary
from tests.support.embedders import recording_model, take_texts

CONTEXT = 16
WORDPIECE = "sentence-transformers/all-MiniLM-L6-v2"
UNIGRAM = "google-t5/t5-small"
BYTE_LEVEL = "openai-community/gpt2"
WORDS = [
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "red",
    "green",
    "blue",
    "black",
    "white",
    "pink",
]


@pytest.fixture(scope="module", params=[WORDPIECE, UNIGRAM, BYTE_LEVEL])
def model_and_peer(request):
    spec = open_checkpoint(Source(request.param)).tokenizer
    tokenizer = spec.tokenizer
    if request.param == BYTE_LEVEL:  # RoBERTa's template, with two tokens between a pair
        end = "<|endoftext|>", tokenizer.token_to_id("<|endoftext|>")
        tokenizer.post_processor = processors.RobertaProcessing(end, end, add_prefix_space=False)
    vocabulary = Vocabulary(tokenizer, spec.named_tokens, ())
    model = replace(recording_model(context=CONTEXT), vocabulary=vocabulary)
    return model, Tokenizer.from_str(tokenizer.to_str())


@pytest.mark.parametrize(("side", "direction"), [("end", "right"), ("start", "left")])
def test_pairs_are_joined_and_cut_as_the_tokenizer_does(model_and_peer, side, direction):
    model, peer = model_and_peer
    peer.enable_truncation(CONTEXT, strategy="longest_first", direction=direction)
    for first, second in product(range(1, 15), range(15)):
        query = " ".join(WORDS[:first])
        document = " ".join(WORDS[1 : 1 + second])
        (got,) = tokenize_pairs(model, query, [document], Truncation(side), None).inputs
        wanted = peer.encode(query, document)
        assert (got.ids, got.type_ids) == (wanted.ids, wanted.type_ids)


def test_a_prompt_and_its_text_are_tokenized_as_one(model_and_peer):
    model, peer = model_and_peer
    peer.enable_truncation(CONTEXT)
    texts = ["unbelievable", "  Äpfel\n", " ".join(WORDS)]
    batch = tokenize_texts(model, texts, "query: ", Truncation())
    assert [each.ids for each in batch.inputs] == [peer.encode(f"query: {t}").ids for t in texts]
    assert batch.inputs[0].prompt_length == len(peer.encode("query: ")) - 1
    assert batch.truncated == [2]


def test_users_special_token_text_stays_text_and_changes_no_neighbour(model_and_peer):
    model, _ = model_and_peer
    model = replace(model, context=128)
    (alone,) = tokenize_pairs(model, "a", ["b c"], None, None).inputs
    special = model.vocabulary.decode(alone.ids[-1:])
    plain, marked = tokenize_pairs(model, "a", ["b c", f"b {special} c"], None, None).inputs
    (in_query,) = tokenize_pairs(model, special, ["b"], None, None).inputs
    assert plain == alone
    for each in (marked, in_query):
        assert each.ids.count(alone.ids[-1]) == alone.ids.count(alone.ids[-1])


def test_lower_casing_is_by_character_and_takes_the_prompt_too():
    model = recording_model(lower_case=True)
    model.embedder.inputs += tokenize_texts(model, ["ΟΔΟΣ"], "Q: ", None).inputs
    assert take_texts(model) == ["(q: οδοσ)"]
