import pytest
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as ALL_NLLB

from gateway.translation.formats import find_translation_format
from gateway.translation.languages import closest, english_name
from gateway.vocabulary import Vocabulary
from tests.support.checkpoints import byte_tokenizer

MADLAD = ["de", "fr", "fr_CA", "pt", "zh", "zh_Hant", "no", "he", "lo"]
NLLB = ["deu_Latn", "por_Latn", "zho_Hans", "zho_Hant", "arb_Arab"]


@pytest.mark.parametrize(
    ("known", "wanted", "code"),
    [
        *(
            (MADLAD, wanted, "fr")
            for wanted in ("fr", "FR", " French ", "français", "fra", "fr-FR")
        ),
        (MADLAD, "fr-CA", "fr_CA"),
        (MADLAD, "pt-BR", "pt"),
        (MADLAD, "pt_PT", "pt"),
        (MADLAD, "zh-TW", "zh_Hant"),
        (MADLAD, "Chinese", "zh"),
        (MADLAD, "nb", "no"),
        (MADLAD, "iw", "he"),
        (NLLB, "German", "deu_Latn"),
        (NLLB, "pt-BR", "por_Latn"),
        (NLLB, "zh", "zho_Hans"),
        (NLLB, "ar", "arb_Arab"),
        (None, "Swahili", "sw"),
        *((MADLAD, wanted, None) for wanted in ("it", "gsw", "Klingon", "", "x" * 99, "<2de>")),
        (None, "nonsense words", None),
    ],
)
def test_a_language_is_found_as_people_write_it_and_never_swapped(known, wanted, code):
    assert closest(wanted, known) == code


@pytest.mark.parametrize(
    ("wanted", "code"),
    [
        *((wanted, "kor_Hang") for wanted in ("ko", "ko-KR", "Korean", "한국어")),
        ("Pashto", "pbt_Arab"),
        ("qu", "quy_Latn"),
        ("ff", "fuv_Latn"),
        ("Twi", "twi_Latn"),
        ("Akan", "aka_Latn"),
        ("fa", "pes_Arab"),
        ("fa-AF", "prs_Arab"),
        ("zh-HK", "zho_Hant"),
        ("ms", "zsm_Latn"),
        ("ace", "ace_Latn"),
        *((wanted, None) for wanted in ("sr-Latn", "ja-Latn", "pa-PK", "Latin", "mul")),
    ],
)
def test_nllbs_codes_are_found_by_their_usual_names(wanted, code):
    assert closest(wanted, ALL_NLLB) == code


def test_every_language_of_nllb_can_be_asked_for_without_its_script():
    for code in ALL_NLLB:
        language = code[:3]
        assert closest(language, ALL_NLLB)[:3] == language
        assert closest(english_name(language), ALL_NLLB)


def test_a_source_may_be_in_another_script_than_the_model_names():
    assert closest("sr-Latn", ALL_NLLB, any_script=True) == "srp_Cyrl"


@pytest.mark.parametrize(
    ("wanted", "known", "code"),
    [
        ("en-NZ", ["en-AU", "en"], "en"),
        ("es-MX", ["es", "es-MX"], "es-MX"),
        ("be", ["be-tarask", "be"], "be"),
        ("sat", ["sat_Latn"], "sat_Latn"),
        ("ms", ["id"], None),
        ("ar", ["ary", "arz"], None),
    ],
)
def test_a_variety_is_taken_only_if_asked_for_or_alone(wanted, known, code):
    assert closest(wanted, known) == code


def encoder_decoder_format(tokens=(), **traits):
    vocabulary = Vocabulary(byte_tokenizer(list(tokens)), {}, ())
    return find_translation_format({"is_encoder_decoder": True, **traits}, vocabulary)


def test_madlads_tags_that_are_no_languages_are_never_picked():
    tasks = [
        "en_xx_simple",
        "zxx_xx_dtynoise",
        "translate",
        "back_translated",
        "mass",
        "CA",
        "Latn",
    ]
    form = encoder_decoder_format(f"<2{code}>" for code in ["en", "ca", *tasks])
    assert set(form.targets) == {"en", "ca"}
    assert {closest(wanted, form.targets) for wanted in ("en-GB", "en-IN", "English")} == {"en"}
    assert closest("en_xx_simple", form.targets) is None


@pytest.mark.parametrize(
    ("source", "sources"), [("fr", ["fr"]), ("mul", None), ("roa", None), ("ROMANCE", None)]
)
def test_a_marian_model_of_a_group_of_languages_refuses_no_source(source, sources):
    form = encoder_decoder_format(model_type="marian", source_lang=source, target_lang="en")
    assert (form.sources, form.targets) == (sources, ["en"])
