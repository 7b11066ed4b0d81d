"""A SentencePiece model with MADLAD's settings, and texts that show how it treats white space."""

from tests.support.checkpoints import train_pieces

SPACED_TEXTS = [
    "<2de> the model",
    "the\nmodel\n\n the",
    "the\u00a0model",
    " the  model   ",
    "the\tmodel 猫",
]


def train_madlad_like(path, *, keeps_spaces=True, **options):
    """It has no character map, so a line break and a no-break space are pieces of their own."""
    return train_pieces(
        path,
        vocab_size=340,
        user_defined_symbols=["\n", "\u00a0", "<2de>"],
        normalization_rule_name="identity",
        remove_extra_whitespaces=not keeps_spaces,
        byte_fallback=True,
        **options,
    )
