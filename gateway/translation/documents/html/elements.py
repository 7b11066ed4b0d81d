"""What the HTML standard says of each element, as far as translation needs it."""


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


HEADINGS = _names("h1 h2 h3 h4 h5 h6")
VOID = _names(
    "area base basefont br col embed frame hr img input keygen link meta param source track wbr"
)
# They hold no tags, whatever their text looks like.
RAW_TEXT = _names("iframe noembed noframes plaintext script style textarea title xmp")
FOREIGN = _names("math svg")
CODE = _names("code kbd listing pre samp tt var")
NO_PROSE = CODE | FOREIGN | RAW_TEXT - {"title"}
# A browser opens these again when their parent ends before they do.
FORMATTING = _names("a b big code em font i nobr s small strike strong tt u")

ENDS_PARAGRAPH = HEADINGS | _names(
    "address article aside blockquote center dd details dialog dir div dl dt fieldset figcaption"
    " figure footer form header hgroup hr li listing main menu nav ol p plaintext pre search"
    " section summary table ul xmp"
)
CELLS = _names("caption td th")
TABLE_SECTIONS = _names("colgroup tbody tfoot thead")
TABLE_PARTS = CELLS | TABLE_SECTIONS | {"table", "tr"}
# No sentence runs across these. Any other element, also an unknown one, is inline.
BLOCKS = (
    ENDS_PARAGRAPH
    | TABLE_PARTS
    | RAW_TEXT
    | _names(
        "area audio base body br canvas col datalist frame frameset head html legend link map"
        " marquee meta noscript object optgroup option param rp rt select source template title"
        " track video"
    )
)
# Side by side with no text around them, these are a menu and not a sentence.
CONTROLS = _names("a button label")

# A tag in one of these does not end an element outside it.
SCOPES = CELLS | _names("marquee object table template")
_TABLE_SCOPES = _names("table template")
# For a start tag: the open elements that it ends, and those that it does not look past.
IMPLIED_ENDS = {
    "body": (_names("head"), SCOPES),
    "li": (_names("li"), SCOPES | _names("dir menu ol ul")),
    "option": (_names("option"), SCOPES),
    "optgroup": (_names("optgroup option"), SCOPES),
    "tr": (CELLS | {"colgroup", "tr"}, _TABLE_SCOPES),
    **dict.fromkeys(("dd", "dt"), (_names("dd dt"), SCOPES | {"dl"})),
    **dict.fromkeys(("rp", "rt"), (_names("rp rt"), SCOPES | {"ruby"})),
    **dict.fromkeys(CELLS, (CELLS | {"colgroup"}, _TABLE_SCOPES)),
    **dict.fromkeys(TABLE_SECTIONS, (TABLE_PARTS - {"table"}, _TABLE_SCOPES)),
}

PROSE_ATTRIBUTES = _names(
    "alt aria-description aria-label aria-placeholder aria-roledescription aria-valuetext"
    " placeholder title"
)
OWN_PROSE_ATTRIBUTE = {
    "optgroup": "label",
    "option": "label",
    "table": "summary",
    "th": "abbr",
    "track": "label",
}
PROSE_META = _names(
    "description keywords og:description og:image:alt og:title twitter:description"
    " twitter:image:alt twitter:title"
)
BUTTON_TYPES = _names("button reset submit")
