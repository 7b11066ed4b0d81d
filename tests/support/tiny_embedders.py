"""Tiny embedding models and cross-encoders with random weights, and ways to run them."""

import json
import string

import numpy as np
import torch
import transformers
from safetensors.torch import save_file

from backends.checkpoint.checkpoint import Source
from backends.loader.load_embedder import load_embedder
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import EmbedderInput
from backends.system.hardware import HardwareOptions, choose_hardware
from tests.support.checkpoints import FAMILIES, VOCABULARY, save_tokenizer, train_pieces
from tests.support.hardware import environment_for, flags_for

WIDTH = 64
ENCODER = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 160,
}
BERT = {"model_type": "bert", **ENCODER}
XLMR = {"model_type": "xlm-roberta", **ENCODER, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
GEMMA = FAMILIES["gemma3"] | {"use_bidirectional_attention": True, "final_logit_softcapping": None}
SCORES = {"num_labels": 1}

MEAN = ("Pooling", {"pooling_mode_mean_tokens": True})
CLS = ("Pooling", {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False})
LAST = ("Pooling", {"pooling_mode_lasttoken": True, "pooling_mode_mean_tokens": False})
NORMALIZE = ("Normalize", {})


def dense(inputs, outputs, activation="Identity", **settings):
    sizes = {"in_features": inputs, "out_features": outputs, "bias": False}
    return "Dense", sizes | {"activation_function": f"torch.nn.{activation}"} | settings


# A config, and the modules after the encoder. A classifier has none.
EMBEDDERS = {
    "bert": (BERT, [MEAN, NORMALIZE]),
    "xlm-roberta": (XLMR, [CLS, NORMALIZE]),
    "qwen3": (FAMILIES["qwen3"], [LAST, NORMALIZE]),
    "gemma": (GEMMA, [MEAN, dense(WIDTH, 96), dense(96, WIDTH), NORMALIZE]),
    "bert-reranker": (BERT | SCORES, None),
    "xlm-roberta-reranker": (XLMR | SCORES, None),
    "camembert": (XLMR | {"model_type": "camembert"}, [MEAN]),
    "qwen3-both-ways": (FAMILIES["qwen3"] | {"is_causal": False}, [MEAN]),
    **{name: (FAMILIES[name], [LAST]) for name in ("llama3", "mistral", "qwen2", "granite")},
    **{name: (FAMILIES[name], [MEAN]) for name in ("smollm3", "gemma3", "phi4mini")},
    "electra": (BERT | {"model_type": "electra"}, [MEAN]),
    "electra-reranker": (BERT | SCORES | {"model_type": "electra"}, None),
}
TEXTS = [
    "rain",
    "The weights are large, so that a wrong mask moves the result.",
    "a window of twenty tokens ends long before this text does, since it goes on and on and on",
]
QUERY = "which window is wrong"


def save_embedder(folder, name):
    settings, modules = EMBEDDERS[name]
    settings = settings | {"dtype": "float32"}
    config = transformers.AutoConfig.for_model(**settings)
    loader = transformers.AutoModel if modules else transformers.AutoModelForSequenceClassification
    torch.manual_seed(0)
    model = loader.from_config(config)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim == 2:
                weight.normal_(std=1.5 * weight.shape[1] ** -0.5)
            else:
                weight.add_(0.2 * torch.randn_like(weight))
    model.save_pretrained(folder)

    if config.model_type in ("bert", "electra"):
        save_word_pieces(folder)
    elif config.model_type in ("xlm-roberta", "camembert"):
        train_pieces(folder / "sentencepiece.bpe.model", vocab_size=120)
        write_json(folder / "tokenizer_config.json", {"tokenizer_class": "XLMRobertaTokenizer"})
    else:
        save_tokenizer(folder)
    if modules:
        save_modules(folder, modules)
    return folder


def save_word_pieces(folder):
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    letters = [*string.ascii_lowercase, ",", "."]
    pieces = [*specials, "the", "window", "##ing", *letters, *(f"##{each}" for each in letters)]
    (folder / "vocab.txt").write_text("\n".join(pieces))
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "BertTokenizer"})


def save_modules(folder, modules):
    """In the layout that sentence-transformers wrote before its version 6."""
    width = json.loads((folder / "config.json").read_text())["hidden_size"]
    generator = torch.Generator().manual_seed(0)
    entries = []
    for index, (kind, config) in enumerate([("Transformer", {}), *modules]):
        path = f"{index}_{kind}" if index else ""
        entry = {"idx": index, "name": str(index), "path": path}
        entries.append(entry | {"type": f"sentence_transformers.models.{kind}"})
        (folder / path).mkdir(exist_ok=True)
        if kind == "Pooling":
            write_json(folder / path / "config.json", {"word_embedding_dimension": width} | config)
        if kind == "Dense":
            write_json(folder / path / "config.json", config)
            shape = config["out_features"], config["in_features"]
            shapes = {"linear.weight": shape}
            if config["bias"]:
                shapes["linear.bias"] = shape[:1]
            if config.get("use_residual") and shape[0] != shape[1]:
                shapes["residual.weight"] = shape
            tensors = {n: torch.randn(size, generator=generator) / 8 for n, size in shapes.items()}
            save_file(tensors, folder / path / "model.safetensors")
    write_json(folder / "modules.json", entries)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 150})


def write_json(path, value):
    path.write_text(json.dumps(value))


def open_embedder(model, on="cpu", dtype=None, threads=2, **source):
    """The checkpoint and its embedder. `on` is a key of BACKENDS, or triton."""
    hardware = choose_hardware(HardwareOptions(**flags_for(on), dtype=dtype, threads=threads))
    checkpoint = open_checkpoint(Source(str(model), **source))
    with environment_for(on):
        return checkpoint, load_embedder(checkpoint, hardware)


def inputs_for(checkpoint, texts=TEXTS):
    """For a reranker, each text is paired with the query."""
    query = [QUERY] if checkpoint.kind == "rerank" else []
    encodings = [checkpoint.tokenizer.tokenizer.encode(*query, text) for text in texts]
    return [EmbedderInput(encoding.ids, encoding.type_ids) for encoding in encodings]


def embed(embedder, inputs):
    encoding = embedder.embed(inputs)
    while True:
        try:
            next(encoding)
        except StopIteration as end:
            return end.value


def results(model, texts=TEXTS, **options):
    checkpoint, embedder = open_embedder(model, **options)
    return embed(embedder, inputs_for(checkpoint, texts))


def reference_results(model, texts=TEXTS, *, reranks=False, **options):
    import sentence_transformers  # slow to import

    loading = {"device": "cpu", "model_kwargs": {"dtype": "float32"}}
    if reranks:
        pairs = [(QUERY, text) for text in texts]
        return sentence_transformers.CrossEncoder(str(model), **loading).predict(pairs)[:, None]
    reference = sentence_transformers.SentenceTransformer(str(model), **loading)
    reference.tokenizer.pad_token_id = 0  # it needs one, though a lone text is not padded
    return np.stack([reference.encode(text, **options) for text in texts])


def cosines(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
