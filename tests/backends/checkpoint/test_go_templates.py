"""A Go template, translated, writes what Ollama writes with it."""

import re
from datetime import datetime

import pytest

from backends.checkpoint.stores.go_expressions import GoTemplateError
from backends.checkpoint.stores.modelfile import Modelfile
from backends.checkpoint.stores.ollama_template import as_chat_template, choose_template
from gateway.prompt.clock import TemplateClock
from gateway.prompt.sandbox import compile_template
from tests.support.templates import real_template

TURNS = [("system", "S"), ("user", "Q"), ("user", "R"), ("assistant", "A"), ("user", "Z")]
MESSAGES = [{"role": role, "content": content} for role, content in TURNS]
CASES = [
    (
        "{{ .System }}|{{ range .Messages }}{{ .Role }}={{ .Content }};{{ end }}",
        "S|system=S;user=Q\n\nR;assistant=A;user=Z;",
    ),
    (
        "{{ range $i, $m := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}"
        '{{ if eq .Role "system" "tool" }}{{ continue }}{{ else if and $last (ne $i 0) }}!'
        "{{ $m.Content }}{{ else }}{{ $i }}{{ end }}{{ end }}",
        "12!Z",
    ),
    (
        '{{ $all := "" }}{{ range .Messages }}{{ $all = printf "%s<%s>" $all .Role }}'
        '{{ $all := "hidden" }}{{ end }}{{ $all }}',
        "<system><user><assistant><user>",
    ),
    (
        "{{ with .Tools }}tools{{ else }}{{ .System }}{{ end }}"
        "{{ with index .Messages 2 }}{{ .Content | json }}{{ end }}"
        "{{ (index .Messages 3).Content }}",
        'S"A"Z',
    ),
    (
        'a \n{{- /* a "comment */ -}}\n b{{ "}}" }} {% raw %}{# \\é😀 #}\n{{ len .Messages -}}\n',
        "ab}} {% raw %}{# \\é😀 #}\n4",
    ),
    (
        "{{ if .System }}[{{ .System }}]{{ end }}<u>{{ .Prompt }}<a>{{ .Response }}</a>",
        "[S]<u>Q\n\nR<a>A</a><u>Z<a>",
    ),
    ("{{ if .Prompt }}<u>{{ .Prompt }}{{ end }}<a>", "<u>Q\n\nR<a>A<u>Z<a>"),
    ("{{ .Prompt }}{{ if .Response }}:{{ .Response }}.{{ end }}/", "Q\n\nR:A./Z"),
]


def render(template, **variables):
    return compile_template(as_chat_template(template)).render(messages=MESSAGES, **variables)


@pytest.mark.parametrize(("template", "prompt"), CASES)
def test_a_translated_template_writes_ollamas_prompt(template, prompt):
    assert render(template) == prompt


def test_a_template_that_can_think_does_unless_it_is_told_not_to():
    template = "{{ len .Messages }}{{ if and .IsThinkSet (not .Think) }} no{{ end }}"
    assert render(template) == "4"
    assert render(template, enable_thinking=False) == "4 no"


def test_yesterday_is_the_day_before_the_requests_date():
    clock = TemplateClock(datetime(2026, 3, 1))
    template = "{{ len .Messages }} {{ currentDate }} {{ yesterdayDate }}"
    assert render(template, strftime_now=clock.strftime) == "4 2026-03-01 2026-02-28"
    assert re.fullmatch(r"4( \d{4}-\d\d-\d\d){2}", render(template))


@pytest.mark.parametrize(("own", "is_kept"), [("deepseek_r1_distill", False), ("qwen3", True)])
def test_a_template_that_can_turn_reasoning_off_gives_way_only_to_one_that_loses_nothing(
    own, is_kept
):
    modelfile = Modelfile(template="{{ .Prompt }}{{ if not .Think }}<think></think>{{ end }}")
    choice = choose_template("any", modelfile, real_template(own))
    assert (choice.source == real_template(own)) == is_kept


@pytest.mark.parametrize(
    "template",
    [
        "{{ .Prompt",
        "{{ if .Prompt }}",
        "{{ end }}",
        "{{ break }}",
        "{{ if .Prompt }}{{ continue }}{{ end }}",
        "{{ if .Prompt }}{{ else }}{{ else }}{{ end }}",
        "{{ (len .Prompt }}",
        "{{ $unknown }}",
        "{{ .Prompt.__class__ }}",
        '{{ printf "%q" .Prompt }}',
        '{{ template "other" }}',
        "{{ " + "(" * 2000 + ".Prompt" + ")" * 2000 + " }}",
    ],
    ids=lambda template: template[:40],
)
def test_what_cannot_be_translated_is_refused(template):
    with pytest.raises(GoTemplateError):
        as_chat_template(template)
