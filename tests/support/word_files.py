"""Small Word files from their XML, and what python-docx sees in one."""

import zipfile
from io import BytesIO

import docx
from docx.text.run import Run

TRANSITIONAL = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
STRICT = "http://purl.oclc.org/ooxml/wordprocessingml/main"
_SCHEMAS = "http://schemas.openxmlformats.org"
_RELATIONSHIPS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_TYPE = "application/vnd.openxmlformats-officedocument.wordprocessingml.document.main+xml"


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    file = BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def unzipped(file):
    with zipfile.ZipFile(BytesIO(file)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def part(root, content, namespace=TRANSITIONAL):
    return (
        f'<w:{root} xmlns:w="{namespace}" xmlns:m="{_SCHEMAS}/officeDocument/2006/math"'
        f' xmlns:wp="{_SCHEMAS}/drawingml/2006/wordprocessingDrawing"'
        f' xmlns:v="urn:schemas-microsoft-com:vml">{content}</w:{root}>'
    )


def _relationships(targets):
    listed = "".join(
        f'<Relationship Id="{kind}" Type="{_RELATIONSHIPS}/{kind}" Target="{target}"/>'
        for kind, target in targets.items()
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{listed}</Relationships>'


def members(body, namespace=TRANSITIONAL, **related):
    """`related` has the XML of other parts, by their kind of relationship."""
    return {
        "[Content_Types].xml": (
            f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
            '<Default Extension="xml" ContentType="application/xml"/>'
            f'<Override PartName="/word/document.xml" ContentType="{_TYPE}"/></Types>'
        ),
        "_rels/.rels": _relationships({"officeDocument": "word/document.xml"}),
        "word/document.xml": part("document", f"<w:body>{body}</w:body>", namespace),
        "word/_rels/document.xml.rels": _relationships({kind: f"{kind}.xml" for kind in related}),
        **{f"word/{kind}.xml": content for kind, content in related.items()},
    }


def word_file(*content, **options):
    """Of one paragraph."""
    return zipped(members(paragraph(*content), **options))


def paragraph(*content):
    return f"<w:p>{''.join(content)}</w:p>"


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def field(instruction, result):
    def character(kind):
        return f'<w:r><w:fldChar w:fldCharType="{kind}"/></w:r>'

    code = f"<w:r><w:instrText>{instruction}</w:instrText></w:r>"
    return character("begin") + code + character("separate") + result + character("end")


def outline(file, change=str):
    """In order: each visible character with its formatting and parents, and each other element."""
    found = []
    for element in docx.Document(BytesIO(file)).element.iter("*"):
        name = element.tag.rpartition("}")[2]
        parents = [parent.tag.rpartition("}")[2] for parent in element.iterancestors()]
        if element.tag == f"{{{TRANSITIONAL}}}t":
            font = Run(element.getparent(), None).font
            for character in change(element.text or ""):
                look = (font.bold, font.italic) if character.strip() else None
                found.append((character, look, font.underline, parents))
        elif name not in ("r", "rPr", "proofErr") and "rPr" not in parents:
            attributes = {key: value for key, value in element.items() if key != "descr"}
            # python-docx gives a paragraph or a link the text of its runs.
            text = None if name in ("p", "hyperlink") else element.text
            found.append((name, attributes, text, parents))
    return found
