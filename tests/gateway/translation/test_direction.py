import pytest

from gateway.errors import RequestError
from gateway.translation.direction import direction
from gateway.translation.formats import TranslationFormat
from tests.support.detector import shared_detector

T5 = TranslationFormat("", "", {}, ["en"], ["de", "fr", "ro"])
CHAT = TranslationFormat("", "", {}, None, None)
CODES = ["eng_Latn", "deu_Latn", "rus_Cyrl", "srp_Cyrl", "fon_Latn", "zho_Hans", "zho_Hant"]
NLLB = TranslationFormat("", "", {}, CODES, CODES)
GERMAN = "Der Garten ist am Morgen ruhig, und die Vögel singen im Baum."
TRADITIONAL = "這是一個測試，我們今天要去學校學習語言，然後回家吃飯。"


@pytest.fixture(scope="module")
def way():
    detector = shared_detector()
    return lambda form, text, source="auto", target="fr": direction(
        form, detector, text, source, target, ("source", "target")
    )


@pytest.mark.parametrize("text", ["Hello", "Hello world", "Yes", "OK", "Thank you", "42"])
@pytest.mark.parametrize("form", [T5, CHAT])
def test_a_rare_language_does_not_win_on_a_few_letters(way, form, text):
    found = way(form, text)
    assert (found.source, found.warning) == ("en", None)
    assert way(form, text, "en").warning is None


@pytest.mark.parametrize(
    ("text", "source", "language"),
    [
        ("Guten Morgen", "auto", "German"),
        ("Buenos días", "auto", "Spanish"),
        ("Привет", "auto", "Russian"),
        ("你好", "auto", "Chinese"),
        ("Guten Morgen", "en", "German"),
        ("Merci beaucoup", "en", "French"),
        ("Привет", "en", "Russian"),
        ("好", "en", "Chinese"),
        (GERMAN, "en", "German"),
    ],
)
def test_a_language_that_the_model_cannot_read_is_reported(way, text, source, language):
    assert f"seems to be {language}, which this model does not" in way(T5, text, source).warning


def test_a_named_source_is_doubted_for_its_script_and_not_for_being_rare(way):
    assert "seems to be Russian" in way(NLLB, "Привет, как дела?", "en", "de").warning
    assert way(NLLB, "Un ɖò ganji, a ka lɛ?", "fon", "de").warning is None
    assert way(NLLB, "用 Python 写一个程序", "zh", "de").warning is None


@pytest.mark.parametrize(
    ("form", "text", "source", "target"),
    [(T5, "Hello", "en", "English"), (T5, GERMAN, "de", "de"), (CHAT, GERMAN, "German", "de")],
)
def test_a_text_is_kept_if_both_languages_are_named_the_same(way, form, text, source, target):
    found = way(form, text, source, target)
    assert (found.keeps_text, found.warning) == (True, None)


@pytest.mark.parametrize(
    ("form", "text", "source", "target"),
    [(T5, "Hello", "auto", "en"), (CHAT, GERMAN, "auto", "de"), (T5, GERMAN, "en", "en")],
)
def test_no_doubtful_text_is_kept_in_silence(way, form, text, source, target):
    found = way(form, text, source, target)
    assert found.keeps_text
    assert "returned as it is" in found.warning


@pytest.mark.parametrize(
    ("form", "text", "source", "target"),
    [
        (CHAT, "Hotel", "auto", "en"),
        (CHAT, GERMAN, "auto", "de-CH"),
        (CHAT, TRADITIONAL, "auto", "zh"),
        (NLLB, TRADITIONAL, "auto", "zh-Hans"),
        (NLLB, "Dobar dan", "sr-Latn", "sr"),
    ],
)
def test_an_unsure_guess_or_another_variety_is_translated(way, form, text, source, target):
    assert not way(form, text, source, target).keeps_text


@pytest.mark.parametrize(("source", "target"), [("auto", "en"), ("ja", "ja")])
def test_keeping_does_not_hide_a_language_that_the_model_lacks(way, source, target):
    with pytest.raises(RequestError, match="does not offer"):
        way(T5, GERMAN, source, target)
