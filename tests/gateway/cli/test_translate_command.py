"""`stateroom translate`, in this process, against a model that always says "Tür."."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from gateway.cli import main, placement
from gateway.cli.client import Client
from gateway.cli.translate import command
from gateway.cli.translate.glossary_file import read_glossary
from gateway.errors import ServerError
from tests.support.detector import serve_translator, shared_detector

SOURCE = b"Hello.\n"
DONE = "Tür.\n".encode()


@pytest.fixture(scope="module")
def server():
    with serve_translator("Tür.") as client:
        yield client


@pytest.fixture
def run(server, tmp_path, monkeypatch, capfdbinary):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gateway.cli.invocation.start_logging", lambda *_, **__: None)
    monkeypatch.setattr(command, "Detector", shared_detector)
    write({"a.txt": SOURCE, "docs/a.txt": SOURCE, "docs/sub/b.txt": SOURCE})

    def run(line):
        arguments = ["stateroom", "translate", *line.split(), "--url", server.url]
        monkeypatch.setattr(sys, "argv", arguments)
        before = files()
        with pytest.raises(SystemExit) as exit:
            main.main()
        out, err = capfdbinary.readouterr()
        written = {name: raw for name, raw in files().items() if before.get(name) != raw}
        status = exit.value.code or 0
        return SimpleNamespace(status=status, out=out, err=err.decode(), written=written)

    return run


def write(contents):
    for name, raw in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(raw)


def files():
    return {path.as_posix(): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("a.txt --to de -o b.txt", "b.txt"),
        ("a.txt --to de -o out/", "out/de/a.txt"),
        ("a.txt --to German,fr --to pt_br", "a.de.txt a.fr.txt a.pt-BR.txt"),
        ("a.txt docs/sub/b.txt --to de", "a.de.txt docs/sub/b.de.txt"),
        ("docs --to de", "docs/a.de.txt docs/sub/b.de.txt"),
        ("docs --to de -o out", "out/de/a.txt out/de/sub/b.txt"),
    ],
)
def test_outputs_are_named_by_the_rules(run, line, names):
    result = run(line)
    assert (result.status, result.out) == (0, b"")
    assert result.written == dict.fromkeys(names.split(), DONE)


def test_standard_output_is_utf8_and_a_file_keeps_its_encoding(run):
    write({"a.txt": "Hello.\r\n".encode("utf-16")})
    assert run("--file a.txt --to de").out == "Tür.\r\n".encode()
    assert run("a.txt --to de -o b.txt").written == {"b.txt": "Tür.\r\n".encode("utf-16")}


def test_an_unknown_ending_is_read_as_text_and_a_guess_is_named(run):
    write({"a.log": "The café is open.\n".encode("cp1252")})
    result = run("a.log --to de")
    assert (result.status, result.out) == (0, DONE)
    assert "guessed to be CP1252" in result.err
    assert "guessed" not in run("a.log --to de --encoding windows-1252").err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.txt --to de -o docs/../a.txt", "would overwrite the input a.txt"),
        ("a.txt --to de -o soft.txt", "would overwrite the input a.txt"),
        ("a.txt --to de -o hard.txt --overwrite", "would overwrite the input a.txt"),
        ("a.txt --to de --glossary docs/a.txt -o docs/a.txt", "would overwrite the input"),
        ("a.txt a.fr.txt --to fr --overwrite", "would overwrite the input a.fr.txt"),
        ("a.txt docs/a.txt --to de -o out", "would both be written to"),
        ("a.txt --to de,fr -o b.txt", "need a folder"),
        ("docs --to de -o -", "one file in one language"),
        ("a.txt --to de -o a.fr.txt/b.txt", "is not a folder"),
        ("--to de,fr", "Standard input has no name"),
        ("a.txt --to nonsense-words", "--to: 'nonsense-words'"),
        ("a.txt --to de --from nonsense-words", "--from: 'nonsense-words'"),
        ("a.txt --to de --format pdf", "--format: 'pdf'"),
        ("a.txt --to de --encoding klingon", "--encoding: 'klingon'"),
        ("a.txt --to de --num-beams 0", "--num-beams: 0"),
        ("a.txt --to de --nun-beams 4", "--nun-beams"),
        ("docs --to de --format html", "no file to translate"),
        ("a.odt --to de", "'.odt' files cannot be translated"),
        ("a.bin --to de", "binary data"),
        ("missing.txt --to de", "Cannot read missing.txt"),
    ],
)
def test_what_is_wrong_is_refused_before_a_model_loads(run, monkeypatch, line, cause):
    write({"a.fr.txt": SOURCE, "a.odt": SOURCE, "a.bin": b"\0\1\2" * 9})
    Path("soft.txt").symlink_to("a.txt")
    os.link("a.txt", "hard.txt")
    monkeypatch.setattr(placement, "Client", lambda *_, **__: pytest.fail("it connected"))
    result = run(line)
    assert result.status != 0
    assert cause in result.err
    assert result.written == {}


@pytest.mark.parametrize("output", ["", "-o docs/out", "-o docs"])
def test_a_second_run_translates_no_translation_and_keeps_corrections(run, output):
    first = run(f"docs --to de {output}").written
    write(dict.fromkeys(first, b"Corrected.\n"))
    again = run(f"docs --to de {output}")
    assert (again.status, again.written) == (0, {})
    assert "--overwrite" in again.err
    assert len(run(f"docs --to fr {output}").written) == len(first) == 2
    assert run(f"docs --to de {output} --overwrite").written == first


def test_skipped_files_are_reported_and_a_bad_one_stops_no_other(run):
    write({"docs/.git/x.txt": SOURCE, "docs/c.png": SOURCE, "docs/0.txt": b"\0\1\2" * 9})
    write({"docs/1.json": b'{"a": '})
    result = run("docs --to de -o out")
    assert result.status == 1
    assert set(result.written) == {"out/de/a.txt", "out/de/sub/b.txt"}
    for line in ("skipped docs/.git", "skipped docs/c.png", "read docs/0.txt", "docs/1.json to de"):
        assert line in result.err


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), ServerError("The server died")])
def test_a_broken_stream_leaves_the_earlier_file(run, monkeypatch, fault):
    def stream(*_, **__):
        yield {"translated_text": "Half", "sentences_done": 1, "sentences": 2}
        raise fault

    monkeypatch.setattr(Client, "stream", stream)
    result = run("a.txt --to de -o docs/a.txt")
    assert result.status != 0
    assert result.written == {}


def test_an_open_descriptor_is_written_to_and_its_file_is_not_replaced(run):
    with Path("log").open("ab", buffering=0) as log:
        log.write(b"Before.\n")
        assert run(f"a.txt --to de -o /dev/fd/{log.fileno()}").status == 0
        log.write(b"After.\n")
    assert Path("log").read_bytes() == b"Before.\n" + DONE + b"After.\n"


def test_a_full_disk_leaves_no_part_of_a_file(run, monkeypatch):
    def fsync(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    result = run("a.txt --to de -o docs/a.txt")
    assert (result.status, result.written) == (1, {})
    assert "No space left" in result.err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("g.json", '{"Acme": null, "front door": "Tor"}'),
        ("g.txt", "Acme\n\nfront door = Tor\n"),
        ("g.tsv", "\ufeffAcme\t\r\nfront door\tTor\r\n"),
        ("g.csv", 'Acme;\n"front door";Tor\n'),
    ],
)
def test_a_glossary_is_json_a_table_or_lines(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_glossary(tmp_path / name) == {"Acme": "Acme", "front door": "Tor"}


def test_the_glossary_reaches_the_translation(run):
    write({"g.txt": b"Hello = Servus\n"})
    assert run("a.txt --to de --glossary g.txt").out == b"Servus.\n"
