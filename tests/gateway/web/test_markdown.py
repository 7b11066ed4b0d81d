"""What the server makes of a reply's Markdown."""

import logging
import math
import re
import signal
import threading
import time

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pygments.lexers import get_all_lexers

from gateway.web.markdown import worker
from gateway.web.markdown.highlight import highlight
from gateway.web.markdown.parser import create_parser
from gateway.web.markdown.renderer import WORKER
from gateway.web.markdown.tree import TreeBuilder
from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import refusal, serve_models, wait_until

PARSER = create_parser()
TAGS = {"p", "br", "em", "strong", "s", "code", "var", "pre", "span", "a", "ul", "ol", "li", "hr"}
TAGS |= {"blockquote", "h2", "h3", "h4", "h5", "h6", "table", "thead", "tbody", "tr", "th", "td"}


def blocks(text):
    return TreeBuilder(text, highlight).blocks(PARSER.parse(text))


def written(node):
    """As tag[attribute](children), which is easier to read than the JSON."""
    if isinstance(node, str):
        return node
    attributes = "".join(f"[{value}]" for value in node["attributes"].values() if value)
    return f"{node['tag']}{attributes}({''.join(map(written, node['children']))})"


def text_of(node):
    return node if isinstance(node, str) else "".join(map(text_of, node["children"]))


def elements(node):
    if not isinstance(node, str):
        yield node
        for child in node["children"]:
            yield from elements(child)


def shown(text):
    return "".join(written(block["node"]) for block in blocks(text))


def cells(text):
    rows = [each for each in elements(blocks(text)[0]["node"]) if each["tag"] == "tr"]
    return [["".join(map(written, cell["children"])) for cell in row["children"]] for row in rows]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "1. Run:\n   ```\n   a\n\n     b\n   ```\n2. Done",
            "ol(li[1](Run:pre(code(a\n\n  b\n)))li[2](Done))",
        ),
        ("3. a\n   - b\n     - c\n4. d", "ol(li[3](aul(li(bul(li(c)))))li[4](d))"),
        ("***a*** _b_ snake_case_name ~~c~~", "p(em(strong(a)) em(b) snake_case_name s(c))"),
        ("# a\nb\nc", "h2(a)p(bbr()c)"),
        ("```\nunfinished", "pre(code(unfinished))"),
        ("<b>a</b> &amp; <br>", "p(<b>a</b> & <br>)"),
        (
            "[a](https://a.test/) <b@c.test>",
            "p(a[https://a.test/](a) a[mailto:b@c.test](b@c.test))",
        ),
        ("[a](javascript:1) [b](/metrics)", "p([a](javascript:1) b (/metrics))"),
        ("![a cat](https://a.test/c.png)", "p(a[https://a.test/c.png](a cat))"),
        ("[1]: https://a.test/", "p[plain quiet]([1]: https://a.test/)"),
        (r"\(a*b*c\) and $x_1 \, y_1$", r"p(var(\(a*b*c\)) and var($x_1 \, y_1$))"),
        ("\\[\n\\{a\\} = 1\n\\]", "p(var(\\[\n\\{a\\} = 1\n\\]))"),
        (r"\[a\] costs **$5** or **$6**, $1-$2", "p([a] costs strong($5) or strong($6), $1-$2)"),
        (
            "```py\nif 1: # a\n```",
            "pre[py](code(span[keyword](if) span[number](1): span[comment](# a)\n))",
        ),
        ("So\n\\[\na\n- b\n\\]\nend", "p(So)p(var(\\[\na\n- b\n\\]))p(end)"),
        ("1. a\n   $$\n   x\n   =\n\n   y \\\\\n   $$", "ol(li[1](avar($$\nx\n=\n\ny \\\\\n$$)))"),
        ("$$ is a shell's own id\n\n- a", "p($$ is a shell's own id)ul(li(a))"),
        (
            "Sum: $$\na*b*c\n$$ is **big**\n\n## Next\n$$\n- w\n$$",
            "p(Sum: var($$\na*b*c\n$$) is strong(big))h3(Next)p(var($$\n- w\n$$))",
        ),
        ("**A:** \\[\na\n=\nb\n\\]", "p(strong(A:) var(\\[\na\n=\nb\n\\]))"),
        ("$$ Fair\n\n*a*\n\n$$$ Dear", "p($$ Fair)p(em(a))p($$$ Dear)"),
        ("Use `$$`:\n- a `$$`", "p(Use code($$):)ul(li(a code($$)))"),
        ("\\begin{a*}\n- \\{ \\\\\n\\end{a*}", "p(var(\\begin{a*}\n- \\{ \\\\\n\\end{a*}))"),
        ("2*3*4 and a**2 + b**2, **A**pple", "p(2*3*4 and a**2 + b**2, strong(A)pple)"),
        ("1989. a\n1969. b", "ol[wide](li[1989](a)li[1969](b))"),
        ("1. a\n1. b", "ol(li[1](a)li[2](b))"),
        ("```text a.txt\nb\n```", "pre[text a.txt](code(b\n))"),
        ("```no-such\nif\n```", "pre[no-such](code(if\n))"),
    ],
)
def test_markdown_is_read_as_its_author_meant_it(text, expected):
    assert shown(text) == expected


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("| 1 | 2 |", ["1", "2"]),
        ("1 | 2", ["1", "2"]),
        ("| | 2 |", ["", "2"]),
        ("| 1 |", ["1", ""]),
        (r"| a \| b | `c \| d` |", ["a | b", "code(c | d)"]),
        ("| `a || b` | or |", ["code(a || b)", "or"]),
        ("| $|x|$ | size |", ["var($|x|$)", "size"]),
        (r"| $\|x\|$ | norm |", [r"var($\|x\|$)", "norm"]),
        ("| 1 | 2 | 3 |", ["1", "2 | 3"]),
        ("| 1<br>2 | `<br>` |", ["1br()2", "code(<br>)"]),
    ],
)
def test_a_table_loses_no_cell(row, expected):
    assert cells(f"| A | B |\n|:-|-:|\n{row}") == [["A", "B"], expected]
    assert cells(f"> | A | B |\n> |:-|-:|\n> {row}") == [["A", "B"], expected]


PIECES = [
    *"*_`|>-#[]()$\\!<\n",
    "\n\n",
    " ",
    "    ",
    "```",
    "$$",
    "1. ",
    "|-|-|\n",
    "word",
    "https://a.b",
]


@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_any_text_gives_only_harmless_elements(text):
    for block in blocks(text):
        for element in elements(block["node"]):
            assert element["tag"] in TAGS
            assert set(element["attributes"]) <= {"href", "value", "class", "data-language"}
            assert re.match("https?://|mailto:", element["attributes"].get("href", "mailto:"))


def test_what_is_nested_too_deeply_for_the_parser_is_still_shown():
    for text in ("> " * 200 + "deep", "*a " * 2000 + "deep" + " a*" * 2000):
        rendered = worker.render(PARSER, text, time.monotonic() + 600)
        assert "deep" in "".join(text_of(block["node"]) for block in rendered)


@pytest.mark.parametrize("language", ["python", "console", "robotframework", "php", "diff"])
def test_highlighting_changes_no_character(language):
    assert any(language in names for _, names, _, _ in get_all_lexers())
    for code in ("\n\n$ a\t'b\n\n", "\ufeffx = 1", "+ a\n- b"):
        assert "".join(map(text_of, highlight(code, language))) == code


def test_each_block_says_on_which_line_it_starts():
    assert [block["line"] for block in blocks("a\r\n\r\n- b\n\n  c\n# d")] == [0, 2, 5]


def test_a_lexer_that_backtracks_costs_only_the_colours(monkeypatch):
    monkeypatch.setattr(worker, "highlight", lambda *_: re.match("(a+)+b", "a" * 80))
    monkeypatch.setattr(worker, "HIGHLIGHT_SECONDS", 0.01)
    previous = signal.signal(signal.SIGALRM, worker._raise_out_of_time)
    try:
        rendered = worker.render(PARSER, "*a*\n```c\nint\n```", time.monotonic() + 600)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert [written(block["node"]) for block in rendered] == ["p(em(a))", "pre[c](code(int\n))"]
    (late,) = worker.render(PARSER, "*a*", -math.inf)
    assert written(late["node"]) == "p[plain](*a*)"


def workers():
    children = psutil.Process().children()
    return [each for each in children if each.status() != "zombie" and WORKER in each.cmdline()]


def rendered(client, *texts, **options):
    response = client.post("/page/markdown", json={"texts": texts}, **options)
    assert response.status_code == 200, response.text
    return [[written(block["node"]) for block in each] for each in response.json()]


def test_the_worker_starts_on_first_use_is_replaced_and_ends_with_the_server():
    others = set(workers())
    with serve_models(scripted_model()) as client:
        assert set(workers()) == others
        assert rendered(client, "*é*\u2028😀", "") == [["p(em(é)\u2028😀)"], []]
        (first,) = set(workers()) - others
        first.kill()
        wait_until(lambda: first.status() == "zombie")
        assert rendered(client, "a") == [["p(a)"]]
    assert set(workers()) == others


def test_formatting_needs_the_key_but_no_place_in_the_queue_or_the_log(caplog):
    caplog.set_level(logging.INFO, "gateway")
    backend = ScriptedBackend()
    backend.gate = threading.Semaphore(0)
    with serve_models(scripted_model(backend), api_key=["k"], max_queue=1) as client:
        refusal(client.post("/page/markdown", json={"texts": ["a"]}), 401)
        client.headers["authorization"] = "Bearer k"
        body = {"messages": [{"role": "user", "content": "a"}], "stream": True}
        with client.stream("POST", "/v1/chat/completions", json=body):
            refusal(client.chat(), 429)
            assert rendered(client, "a") == [["p(a)"]]
            backend.gate.release(100)
        too_long = client.post("/page/markdown", json={"texts": ["a" * 600_000] * 2})
        assert refusal(too_long)["param"] == "texts"
    assert re.findall(r"route=/page/markdown status=(\d+)", caplog.text) == ["401", "400"]
