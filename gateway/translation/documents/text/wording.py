"""What the words on each side of a line end say about it. The language is not known."""

import re

import regex
from rich.cells import cell_len

from gateway.translation.documents.wrapping import UNSPACED

_CLOSERS = r"""[\s"'”’“«»)\]*_」』）]*+"""
_STOP = regex.compile(rf"[\p{{Sentence_Terminal}}…]{_CLOSERS}$")
_PAUSE = regex.compile(rf"[\p{{Terminal_Punctuation}}…—]{_CLOSERS}$")
_INNER_STOP = regex.compile(
    rf"\w{{4}}\p{{Sentence_Terminal}}{_CLOSERS}(?:(?<=\s)\p{{Lu}}|\p{{Lo}})"
)
_TAGS = re.compile(r"<[^<>]*+>|\]\([^()]*+\)")
_FIRST_WORD = re.compile(r"[\s\"'“‘„«»(\[*_¿¡「『（]*+(\S*)")
_SHORT_FORM = re.compile(r"(?:^|[\s(.-])(\w{1,3}|[A-Z][a-z]{3}|approx)\.$")
_BEFORE_NUMBER = re.compile("approx|art|ch|ext|fig|max|min|nos?|nr|pp|sec|tel|vol")
_INITIALS = re.compile(r"(?<![\w.])(?:[A-Z]\.)++$")
_LETTERED = re.compile(
    r"\b(?:annex|appendix|block|class|gate|grade|group|option|part|plan|type|vitamin) [A-Z]\.$",
    re.I,
)
_LABEL = re.compile(r"[A-Z][\w-]*+(?: [\w-]++)?: ")
_ABBREVIATION = re.compile(
    r"(?:^|[\s(])(?:Mrs?|Ms|Dr|Prof|St|Mt|Gen|Gov|Sen|Rep|Rev|Sgt|Capt|Fig|Hr|Fr|Nr|Mme|Sra?"
    r"|vs|cf|ca|bzw|vgl|e\.g|i\.e|z\. ?B|d\. ?h|(?:[A-Z]\.)*[A-HJ-Z]"
    r"|(?:am|de[mnrs]|im|vom|zum) \d\d?)\.$"
)
# In English, German, French, Spanish, Italian, Portuguese and Dutch.
_LEADS_ON = re.compile(
    "a|an|the|of|to|for|with|from|by|at|in|on|into|and|or|but|that|than|as|is|are|was|were|has"
    "|my|your|our|their|his|its|der|die|das|de[mns]|eine?[mnrs]?|und|oder|von|vom|mit|für|im|am"
    "|zu[mr]|bei|(?:[Ii]hr|[dms]ein|unser|dies)e[mnrs]?|les?|la|une?|du|de|et|à|aux?|dans|pour"
    "|avec|par|sur|que|el|los|las|una|del|y|en|con|por|para|il|di|della|che|um|uma|het|een|van"
)
_STARTS_SENTENCE = re.compile(
    "The|A|An|This|That|These|There|It|We|You|He|She|They|Our|Your|My|In|On|At|If|When|What|How"
    "|Please|But|And|For|To|As|After|Der|Die|Das|Eine?|Es|Wir|Ich|Er|Im|Bitte|Les?|La|Une?|Il"
    "|Elle|Nous|Vous|Je|Ce|Cette|El|Los|Las|Una|Het|Een|Where|Why|Who|Which|Is|Are|Does|Here"
)
_GREETING = re.compile(
    r"(?:dear|hi|hello|hey|good|many thanks|thanks?|sehr geehrte\w?|liebe\w?|hallo|guten|mit"
    r"|see you|bonjour|ch[eè]re?s?|hola|estimad\w++|querid\w++)\b"
    r"|.*\b(?:regards|wishes|sincerely),",
    re.I,
)
_BARE_GREETING = re.compile(r"(?:Dear|Hi|Hello|Hey|Hallo)(?: all| there| [A-Z]\w++){0,2}")
_OPENING_ADVERB = re.compile(
    "(?:However|Therefore|Meanwhile|Moreover|Otherwise|Instead|Also|First|Then|Today|Yesterday"
    "|Tomorrow|Finally|Sadly|Unfortunately|Fortunately|Additionally|For example|In addition),"
)
_CONJUNCTION = re.compile("and|but|or|because|although|which|who|whose|und|aber|weil|mais|qui")
_NAME = re.compile(r"[@/_]|\.\w\w")
_ADDRESS = re.compile(r"\S*(?:://|www\.|@)\S*")


def _tail(text: str) -> str:
    return _TAGS.sub("", text[-300:])[-24:]


def first_word(text: str) -> str:
    word = _FIRST_WORD.match(_TAGS.sub("", text[:300]))
    return word[1] if word else ""


def ends_sentence(text: str) -> bool:
    tail = _tail(text)
    return bool(_STOP.search(tail)) and not _ABBREVIATION.search(tail)


def ends_clause(text: str) -> bool:
    return bool(_PAUSE.search(_tail(text)))


def ends_in_hyphen(text: str) -> bool:
    return text[-1] in "-‐\xad" and text[-2:-1].isalpha()


def may_end_in_abbreviation(text: str, following: str) -> bool:
    word = _SHORT_FORM.search(_tail(text))
    if not word or starts_sentence(following) or has_no_case(following):
        return False
    if word[1].istitle() or word[1].isdigit() or len(word[1]) == 1:
        return True
    if word[1].islower() and not _BEFORE_NUMBER.fullmatch(word[1]):
        return starts_small(following)
    return not starts_capital(following)


def ends_sentence_in_initial(text: str, following: str) -> bool:
    """As after `in the U.S.` or `plan B.`, where no name follows."""
    tail = _tail(text)
    if _LETTERED.search(tail):
        return starts_capital(following)
    return bool(_INITIALS.search(tail)) and starts_sentence(following)


def has_two_sentences(text: str) -> bool:
    return bool(_INNER_STOP.search(text))


def leads_on(text: str) -> bool:
    """Hardly any sentence ends in its last word."""
    tail = _tail(text)
    return bool(_LEADS_ON.fullmatch(tail.rpartition(" ")[2]) or _ABBREVIATION.search(tail))


def starts_sentence(text: str) -> bool:
    """Its first word would have no capital in mid-sentence, or is a label such as `Phone:`."""
    return bool(_STARTS_SENTENCE.fullmatch(first_word(text)) or _LABEL.match(text))


def starts_small(text: str) -> bool:
    """Names such as `iPhone` and addresses are small wherever they stand."""
    word = first_word(text)
    return word[:1].islower() and word.islower() and not _NAME.search(word)


def starts_with_name(text: str) -> bool:
    """An address, a path or a file's name, whose case says nothing."""
    return bool(_NAME.search(first_word(text)))


def starts_with_conjunction(text: str) -> bool:
    return bool(_CONJUNCTION.fullmatch(first_word(text)))


def starts_capital(text: str) -> bool:
    return first_word(text)[:1].isupper()


def has_no_case(text: str) -> bool:
    """It is in a script such as Arabic or Chinese, or all in capitals."""
    return text.isupper() or bool(regex.match(r"\P{L}*+\p{Lo}", text))


def is_greeting(text: str) -> bool:
    words = text.split()
    if _BARE_GREETING.fullmatch(text):
        return True
    if _OPENING_ADVERB.match(text):
        return False
    if not text.endswith((",", "，", "،")) or starts_small(text) or word_count(text) > 6:
        return False
    ends_in_name = len(words) <= 4 and words[-1].istitle()
    return word_count(text) < 3 or ends_in_name or bool(_GREETING.match(text))


def is_address(text: str) -> bool:
    return bool(_ADDRESS.fullmatch(text[:200]))


def is_title(text: str) -> bool:
    return not any(word.islower() and len(word) > 3 for word in text.split())


def word_count(text: str) -> int:
    return len(text.split()) + len(UNSPACED.findall(text)) // 2


def first_word_columns(text: str) -> int:
    """With the space before it."""
    if UNSPACED.match(text):
        return 4  # a letter, and the punctuation that may not be parted from it
    return 1 + cell_len(text[:200].partition(" ")[0])
