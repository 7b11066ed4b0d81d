import pytest

from gateway.translation.languages import closest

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
