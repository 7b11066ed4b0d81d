import shutil
import subprocess
from io import BytesIO

import docx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.translation.documents.segments import Anchor, Closing, Kept, Opening
from tests.support.documents import read, rewritten, shouted, translated
from tests.support.word_files import (
    STRICT,
    field,
    members,
    outline,
    paragraph,
    part,
    run,
    unzipped,
    word_file,
    zipped,
)

HOSTILE = '</w:t></w:r><w:br/> &amp; ]]> <!-- "'
SIGNS = {Kept: "@", Opening: "[", Closing: "]", Anchor: "^"}
EXAMPLES = settings(derandomize=True, deadline=None, max_examples=30)

BOLD = "<w:b/>"
COURIER = '<w:rFonts w:ascii="Courier New"/>'
TAB = "<w:r><w:tab/></w:r>"
BOOKMARK = '<w:bookmarkStart w:id="1" w:name="here"/>'
NOTE = '<w:r><w:footnoteReference w:id="2"/></w:r>'
DELETED = '<w:del w:id="3"><w:r><w:delText>gone</w:delText></w:r></w:del>'
EQUATION = "<m:oMath><m:r><m:t>sum</m:t></m:r></m:oMath>"
PICTURE = (
    '<w:r><w:drawing><wp:inline><wp:docPr name="a" descr="cat"/></wp:inline></w:drawing></w:r>'
)
STYLES = part(
    "styles",
    '<w:style w:styleId="V"><w:name w:val="Verbatim Char"/></w:style>'
    '<w:style w:styleId="K"><w:name w:val="KeywordTok"/><w:basedOn w:val="V"/></w:style>'
    '<w:style w:styleId="T"><w:name w:val="Preformatted Text"/></w:style>'
    '<w:style w:styleId="P"><w:name w:val="HTML Preformatted"/></w:style>',
)


def link(content):
    return f'<w:hyperlink w:anchor="here">{content}</w:hyperlink>'


def control(content, properties=""):
    return f"<w:sdt><w:sdtPr>{properties}</w:sdtPr><w:sdtContent>{content}</w:sdtContent></w:sdt>"


def text_box(content):
    box = f"<v:shape><w:txbxContent>{paragraph(content)}</w:txbxContent></v:shape>"
    return f"<w:r><w:pict>{box}</w:pict></w:r>"


def shown(file):
    """Each segment, with a sign for each mark."""
    segments = read(file, "docx").segments
    return [
        "".join(SIGNS.get(type(each), each) for each in segment.inlines) for segment in segments
    ]


def shout(file):
    return rewritten(file, "docx", shouted)[0]


@pytest.mark.parametrize(
    ("content", "want"),
    [
        (
            [
                run("We ne", '<w:lang w:val="en-GB"/>'),
                '<w:proofErr w:type="spellStart"/><w:r w:rsidR="00A1"><w:t>ver</w:t></w:r>',
                run(" ", BOLD),
                run("ask", '<w:noProof/><w:rFonts w:hint="eastAsia"/>'),
            ],
            ["We never ask"],
        ),
        ([run("We "), run("ne", BOLD), run("ver", '<w:b w:val="1"/>'), run(".")], ["We [never]."]),
        ([run("one", "<w:u/>"), run(" "), run("two", "<w:u/>")], ["one[ ]two"]),
        ([run("All of it", BOLD)], ["All of it"]),
        ([run("See "), link(run("this", BOLD)), NOTE, BOOKMARK, run(" now")], ["See [this]^^ now"]),
        (
            [run("Name"), TAB, run("Age"), "<w:r><w:br/><w:t>Ann</w:t></w:r>"],
            ["Name", "Age", "Ann"],
        ),
        ([link(run("Title") + TAB + field("PAGEREF a", run("ii")))], ["Title"]),
        ([run("Page "), field(" PAGE ", run("iv")), run(" of it")], ["Page @ of it"]),
        ([run("See "), field('HYPERLINK "a"', run("this")), run(".")], ["See [this]."]),
        ([run("Dear "), field("MERGEFIELD a", field("REF b", run("c")))], ["Dear @"]),
        ([f'<w:fldSimple w:instr="REF a">{run("Table")}</w:fldSimple>'], ["[Table]"]),
        ([run("It is "), DELETED, f"<w:ins>{run('new')}</w:ins>"], ["It is ^[new]"]),
        ([run("Let "), EQUATION, run(" be "), PICTURE], ["Let @ be @", "cat"]),
        ([run("Out"), text_box(run("In")), control(run(" here"))], ["Out^[ here]", "In"]),
        ([run("Call"), run(" f ", '<w:rStyle w:val="K"/>'), run("now")], ["Call @ now"]),
        ([run("Call "), run("f", COURIER)], ["Call @"]),
        ([run("A typed letter", COURIER)], ["A typed letter"]),
        ([run("import this", f"{COURIER}<w:noProof/>")], []),
        (['<w:pPr><w:pStyle w:val="P"/></w:pPr>', run("import this")], []),
        (['<w:pPr><w:pStyle w:val="T"/></w:pPr>', run("A text file")], ["A text file"]),
    ],
)
def test_only_real_changes_of_formatting_and_markup_make_marks(content, want):
    file = word_file(*content, styles=STYLES)
    assert shown(file) == want
    assert shown(shout(file)) == [segment.upper() for segment in want]


def test_formatting_and_links_move_with_their_words():
    def reordered(inlines):
        _, bold, _, end_bold, _, start_link, _, end_link = inlines
        return [start_link, "Hier", end_link, " bitte ", bold, "nie", end_bold, " klicken"]

    file = word_file(run("Do "), run("not", BOLD), run(" click "), link(run("here", "<w:i/>")))
    (result,) = docx.Document(BytesIO(rewritten(file, "docx", reordered)[0])).paragraphs
    assert result.text == "Hier bitte nie klicken"
    assert [each.text for each in result.runs if each.bold] == ["nie"]
    assert [(each.text, each.italic) for each in result.hyperlinks[0].runs] == [("Hier", True)]


@pytest.mark.parametrize(("name", "want"), [("TOC", ["a", "b", "c"]), ("BIBLIOGRAPHY", ["c"])])
def test_a_field_may_run_over_paragraphs(name, want):
    body = paragraph(field(name, run("a") + "</w:p><w:p>" + run("b")), run("c"))
    file = zipped(members(body))
    assert shown(file) == want
    assert outline(shout(file), str.upper) == outline(file, str.upper)


def test_every_story_is_translated_and_other_parts_keep_their_bytes_and_order():
    prose = paragraph(run("prose"))
    stories = {
        "header": part("hdr", f"<w:tbl><w:tr><w:tc>{prose}</w:tc></w:tr></w:tbl>"),
        "footer": part("ftr", control(prose)),
        **{f"{k}s": part(f"{k}s", f"<w:{k}>{prose}</w:{k}>") for k in ("footnote", "endnote")},
        "comments": part("comments", f"<w:comment>{prose}</w:comment>"),
    }
    file = word_file(run("12"), **stories, settings="<a  b='prose'/>")
    before = unzipped(file)
    after = unzipped(shout(file))
    assert list(after) == list(before)
    changed = {name for name in after if after[name] != before[name]}
    assert changed == {f"word/{kind}.xml" for kind in stories}
    assert all(b">PROSE<" in after[name] for name in changed)


def test_a_strict_document_stays_strict():
    result = shout(word_file(run("one "), run("two", BOLD), namespace=STRICT))
    assert shown(result) == ["ONE [TWO]"]
    assert b"wordprocessingml/2006" not in unzipped(result)["word/document.xml"]


def test_a_part_may_be_in_utf16():
    parts = members(paragraph(run("café")))
    declared = f'<?xml version="1.0" encoding="UTF-16"?>{parts["word/document.xml"]}'
    assert shown(shout(zipped(parts | {"word/document.xml": declared.encode("utf-16")}))) == [
        "CAFÉ"
    ]


@pytest.mark.parametrize(
    ("content", "related", "warning"),
    [
        ("", {"chart": "<a/>"}, "Charts"),
        ("", {"diagramData": "<a/>"}, "SmartArt"),
        ("", {"oleObject": "<a/>"}, "Embedded"),
        ("", {"glossaryDocument": part("glossaryDocument", run("Type here"))}, "Building blocks"),
        ('<w:pPr><w:pStyle w:val="P"/></w:pPr>' + run("a"), {"styles": STYLES}, "style for code"),
        (field("DATE", run("1 May")), {}, "DATE fields"),
        (control(run("Title"), "<w:dataBinding/>"), {}, "bound to data"),
        (control(run("Choose"), "<w:dropDownList/>"), {}, "Drop-down"),
        ('<w:r><w:fldChar w:fldCharType="begin"/></w:r>' + run("a"), {}, "never closed"),
    ],
)
def test_prose_that_is_left_is_reported(content, related, warning):
    file = word_file(content, **related)
    result, (reported,) = rewritten(file, "docx", shouted)
    assert result == file
    assert warning in reported


@pytest.mark.parametrize(("text", "count"), [("We are all going to the sea.", 1), ("git add", 0)])
def test_a_sentence_that_is_taken_for_code_is_reported(text, count):
    file = word_file(run("He wrote: "), run(text, '<w:rFonts w:ascii="Courier New"/>'))
    assert [text in warning for warning in read(file, "docx").warnings] == [True] * count


def test_building_blocks_with_no_prose_are_not_reported():
    file = word_file(run("a"), glossaryDocument=part("glossaryDocument", run("1")))
    assert read(file, "docx").warnings == []


@pytest.mark.parametrize(("title", "count"), [("The yearly report", 1), ("", 0)])
def test_a_title_in_the_properties_is_reported(title, count):
    document = docx.Document()
    document.core_properties.title = title
    file = BytesIO()
    document.save(file)
    warnings = read(file.getvalue(), "docx").warnings
    assert ["properties" in warning for warning in warnings] == [True] * count


def test_characters_that_xml_forbids_are_left_out_and_reported():
    file = word_file(run("one"), TAB, PICTURE)
    result, (warning,) = rewritten(file, "docx", lambda inlines: ["a\x00\x0b\ud800\uffffb"])
    assert shown(result) == ["ab", "ab"]
    assert "XML forbids" in warning


RUNS = st.builds(
    run,
    st.sampled_from(["one", "two words", " ", ". ", "&lt;café&amp;"]),
    st.sampled_from(["", BOLD, "<w:i/>", '<w:u w:val="single"/>', '<w:lang w:val="fr"/>']),
)
LEAVES = st.sampled_from([TAB, BOOKMARK, NOTE, DELETED, EQUATION, PICTURE, field("PAGE", run("4"))])
WRAPPERS = [link, control, text_box, "<w:ins>{}</w:ins>".format, lambda x: field("REF a", x)]


def wrapped(inner):
    one = st.builds(lambda wrap, content: wrap(content), st.sampled_from(WRAPPERS), inner)
    return st.lists(RUNS | LEAVES | one, max_size=5).map("".join)


FILES = st.recursive(RUNS, wrapped, max_leaves=10).map(lambda x: word_file(run("So "), x))


@EXAMPLES
@given(FILES)
def test_an_unchanged_translation_gives_the_same_bytes(file):
    assert rewritten(file, "docx", list)[0] == file


@EXAMPLES
@given(FILES)
def test_each_letter_is_changed_and_keeps_its_formatting_and_place(file):
    assert outline(shout(file)) == outline(file, str.upper)


@EXAMPLES
@given(FILES)
def test_hostile_text_stays_text(file):
    def hostile(text):
        return text.replace("o", HOSTILE.replace(" ", "")) if isinstance(text, str) else text

    result, _ = rewritten(file, "docx", lambda inlines: list(map(hostile, inlines)))
    assert outline(result) == outline(file, hostile)


@settings(EXAMPLES, max_examples=15)
@given(wrapped(RUNS))
def test_markup_survives_a_model_that_drops_stand_ins_and_the_loss_is_reported(content):
    def elements(file):
        return sorted(map(repr, outline(file, lambda text: "")))

    file = word_file(content, TAB, run("Let "), EQUATION, run(" be small."))
    result, warnings = translated(file, "docx", lambda sentence: HOSTILE)
    assert elements(result) == elements(file)
    assert warnings


def test_a_warning_names_a_mark_that_has_no_text():
    file = word_file(run("Let "), EQUATION, run(" be small."))
    _, (warning,) = translated(file, "docx", lambda sentence: "Nichts")
    assert "<oMath>" in warning


@pytest.mark.exhaustive
@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_the_result_opens_in_libreoffice(tmp_path):
    def converted(file, suffix):
        (tmp_path / "in.docx").write_bytes(file)
        profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
        command = ["soffice", profile, "--headless", "--convert-to", suffix, "--outdir", "out"]
        subprocess.run([*command, "in.docx"], cwd=tmp_path, check=True, timeout=300)
        output = tmp_path / "out" / f"in.{suffix}"
        content = output.read_bytes()
        output.unlink()
        return content

    document = docx.Document()
    document.add_heading("A title")
    sentence = document.add_paragraph("The door is ")
    document.add_comment(sentence.add_run("open & <wide>", "Strong"), "A remark")
    document.add_table(1, 1).cell(0, 0).text = "A cell"
    document.sections[0].header.paragraphs[0].text = "A header"
    saved = BytesIO()
    document.save(saved)
    for file in (saved.getvalue(), converted(saved.getvalue(), "docx")):
        result, _ = translated(file, "docx", str.upper)
        lines = converted(result, "txt").decode("utf-8-sig").strip().splitlines()
        assert lines == ["A TITLE", "THE DOOR IS OPEN & <WIDE>", "A CELL"]
