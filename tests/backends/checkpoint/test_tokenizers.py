"""A model's own files say how its text is split, whatever class its settings name."""

import base64
import json
import shutil
from pathlib import Path

import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

from backends.checkpoint.checkpoint import Source
from backends.checkpoint.hub.files import ModelFiles
from backends.checkpoint.tokenizers import load
from backends.checkpoint.tokenizers.export import export
from backends.checkpoint.tokenizers.load import load_tokenizer
from backends.loader.open_checkpoint import open_checkpoint
from gateway.vocabulary import Vocabulary
from tests.support.checkpoints import END, START, TEMPLATE, byte_tokenizer
from tests.support.gguf_files import llama_cpp_file
from tests.support.pieces import SPACED_TEXTS, train_madlad_like

TEXTS = ["Steps:\n\n1. Mix  200 g\n   2. Wait 1234 s ", "é e\u0301 猫\u00a0x", *SPACED_TEXTS]


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch, tmp_path):
    """A process for each tokenizer would take seconds."""

    def run(_, folder, model_type, failure):
        return json.dumps(export(Path(folder), model_type)).encode()

    monkeypatch.setattr(load, "run_module", run)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def save(path, value):
    path.write_text(json.dumps(value))
    return path


@pytest.mark.parametrize(
    ("model", "model_type"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "llama"),
        ("openai-community/gpt2", "gpt2"),
        ("google-t5/t5-small", "t5"),
    ],
)
def test_a_real_model_gives_the_ids_of_its_own_tokenizer_json(model, model_type):
    folder = ModelFiles(model).folder
    own = Tokenizer.from_file(str(folder / "tokenizer.json"))
    spec = load_tokenizer(folder, model_type)
    assert [spec.tokenizer.encode(text).ids for text in TEXTS] == [own.encode(t).ids for t in TEXTS]
    assert spec.tokenizer.get_vocab() == own.get_vocab()
    assert spec.named_tokens["eos_token"] in own.get_vocab()


def test_madlads_line_break_and_no_break_space_stay_its_own_pieces(tmp_path):
    pieces = ["<unk>", "<s>", "</s>", "\n", "\u00a0", "▁", "a"]
    own = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=0))
    own.pre_tokenizer = pre_tokenizers.Metaspace()
    own.save(str(tmp_path / "tokenizer.json"))
    save(tmp_path / "tokenizer_config.json", {"tokenizer_class": "T5Tokenizer"})
    tokenizer = load_tokenizer(tmp_path, "t5").tokenizer
    assert tokenizer.encode("a\na\u00a0a").ids == [5, 6, 3, 6, 4, 6, 2]
    assert tokenizer.get_vocab_size() == len(pieces)  # and none of the class's <extra_id_0>


@pytest.mark.parametrize("keeps_spaces", [True, False])
def test_a_lone_t5_model_gives_sentencepieces_own_ids(tmp_path, keeps_spaces):
    pieces = train_madlad_like(tmp_path / "spiece.model", keeps_spaces=keeps_spaces)
    tokenizer = load_tokenizer(tmp_path, "t5").tokenizer
    for text in SPACED_TEXTS:
        assert tokenizer.encode(text).ids == [*pieces.encode(text), 2]


@pytest.mark.parametrize("settings", [{}, {"tokenizer_class": "LlamaTokenizer"}])
def test_a_lone_llama_model_gives_sentencepieces_own_ids_after_a_bos(tmp_path, settings):
    save(tmp_path / "tokenizer_config.json", settings)
    pieces = train_madlad_like(tmp_path / "given.model", model_type="bpe")
    tokenizer = load_tokenizer(tmp_path, "llama", tmp_path / "given.model").tokenizer
    for text in ("the model", " the  model   "):
        assert tokenizer.encode(text).ids == pieces.encode(text, add_bos=True)


def test_the_settings_add_their_tokens_and_the_bos(tmp_path):
    byte_tokenizer().save(str(tmp_path / "tokenizer.json"))
    added = {"259": {"content": "<|later|>", "special": True}}
    settings = {"bos_token": "<|start|>", "add_bos_token": True, "added_tokens_decoder": added}
    save(tmp_path / "tokenizer_config.json", {"tokenizer_class": "GPT2Tokenizer", **settings})
    spec = load_tokenizer(tmp_path, "llama")
    assert spec.tokenizer.encode("a<|later|><|end|>").ids == [START, 97, 259, END]
    assert spec.named_tokens == {"bos_token": "<|start|>"}


def test_a_special_token_is_found_right_after_a_word(tmp_path):
    """Early Llama files mark theirs as normalised, and have a space prefix as the normaliser."""
    own = Tokenizer(models.BPE({"</s>": 0, "▁": 1, "a": 2}, []))
    own.normalizer = normalizers.Prepend("▁")
    own.add_tokens([AddedToken("</s>", special=True, normalized=True)])
    own.save(str(tmp_path / "tokenizer.json"))
    assert load_tokenizer(tmp_path, "llama").tokenizer.encode("a</s>").ids == [1, 2, 0]


def tekken(special_tokens=()):
    pieces = [*(bytes([byte]) for byte in range(256)), b"ab", b"12", b"unused"]
    vocab = [
        {"rank": rank, "token_bytes": base64.b64encode(piece).decode()}
        for rank, piece in enumerate(pieces)
    ]
    config = {
        "pattern": r"\p{L}+|\p{N}|.",
        "default_num_special_tokens": 30,
        "default_vocab_size": 288,
    }
    specials = [{"rank": rank, "token_str": text} for rank, text in enumerate(special_tokens)]
    return {"config": config, "vocab": vocab} | ({"special_tokens": specials} if specials else {})


@pytest.mark.parametrize("specials", [(), ("<unk>", "<s>", "</s>", "[INST]")])
@pytest.mark.parametrize("name", ["tekken.json", "given.json"])
def test_tekken_json_loads(tmp_path, specials, name):
    path = save(tmp_path / name, tekken(specials))
    spec = load_tokenizer(tmp_path, "mistral", path if name == "given.json" else None)
    vocabulary = Vocabulary(spec.tokenizer, spec.named_tokens, ())
    ids = vocabulary.encode("[INST]ab12", add_special_tokens=True)
    assert ids == [1, 3, 30 + 256, 30 + ord("1"), 30 + ord("2")]
    assert min(vocabulary.encode_plain("[INST]</s>")) >= 30
    assert (spec.named_tokens["bos_token"], spec.named_tokens["eos_token"]) == ("<s>", "</s>")
    assert spec.tokenizer.get_vocab_size() == 288


def test_tekkens_pattern_wins_over_that_of_its_conversion(tmp_path):
    save(tmp_path / "tekken.json", tekken())
    converted = load_tokenizer(tmp_path, "mistral").tokenizer
    want = converted.encode("ab12").ids
    converted.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    assert converted.encode("ab12").ids != want
    converted.save(str(tmp_path / "tokenizer.json"))
    assert load_tokenizer(tmp_path, "mistral").tokenizer.encode("ab12").ids == want


@pytest.mark.parametrize("own", [None, "the tokenizer's own"])
def test_chat_template_json_is_read_where_there_is_no_other(tmp_path, own):
    byte_tokenizer().save(str(tmp_path / "tokenizer.json"))
    save(tmp_path / "tokenizer_config.json", {"chat_template": own})
    save(tmp_path / "chat_template.json", {"chat_template": TEMPLATE})
    assert load_tokenizer(tmp_path, "llama").chat_template == (own or TEMPLATE)


def test_a_given_tokenizer_keeps_a_gguf_files_bos_and_template(tiny, tmp_path):
    path = llama_cpp_file(tiny("llama"), tmp_path / "m.gguf", "llama", more=add_bos)
    byte_tokenizer(specials=[]).save(str(tmp_path / "bare.json"))
    spec = open_checkpoint(Source(str(path), tokenizer_file=str(tmp_path / "bare.json"))).tokenizer
    assert spec.tokenizer.encode("zq<|end|>").ids == [START, ord("z"), ord("q"), END]
    assert spec.named_tokens == {"bos_token": "<|start|>", "eos_token": "<|end|>"}
    assert spec.chat_template == TEMPLATE


def add_bos(writer):
    writer.add_add_bos_token(True)


def test_a_given_tokenizer_brings_its_settings_if_the_model_has_none(tiny, tmp_path):
    shutil.copytree(tiny("llama"), tmp_path / "model", ignore=shutil.ignore_patterns("tokenizer*"))
    given = str(tiny("llama") / "tokenizer.json")
    spec = open_checkpoint(Source(str(tmp_path / "model"), tokenizer_file=given)).tokenizer
    assert (spec.named_tokens["bos_token"], spec.chat_template) == ("<|start|>", TEMPLATE)
