import pytest

from backends.protocol import LoadError
from gateway.catalog.catalog import load_catalog
from gateway.configuration import configure
from gateway.settings import Settings

VERSION_1 = """version = 1
port = 1
threads = 1
top-p = 0.5

[[models]]
model = "{}"
alias = "café"
quantize = "q8"
context_length = 99
temperature = 0.25
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_beat_variables_which_beat_the_file_however_it_was_saved(tiny, tmp_path, encoding):
    path = tmp_path / "stateroom.toml"
    path.write_text(VERSION_1.format(tiny("llama")), encoding=encoding, newline="\r\n")
    variables = {
        "STATEROOM_CONFIG": str(path),
        "STATEROOM_PORT": "2",
        "STATEROOM_THREADS": "2",
        "STATEROOM_API_KEY": "a, b",
    }
    models, settings = configure([], Settings(port=3), variables)
    assert (settings.port, settings.threads, settings.api_key) == (3, 2, ["a", "b"])
    model = load_catalog(models, settings).find("CAFÉ").model
    assert (model.context, model.sampling.temperature, model.sampling.top_p) == (99, 0.25, 0.5)
    assert "q8_0" in model.info.precision


@pytest.mark.parametrize(
    ("content", "variables", "message"),
    [
        (b"prot = 1", {}, "prot: there is no such setting. Did you mean port?"),
        (b'[[models]]\nmodel = "a"\nalais = "b"', {}, "Did you mean alias?"),
        (
            b"",
            {"STATEROOM_TREADS": "1"},
            "STATEROOM_TREADS: there is no such setting. Did you mean THREADS?",
        ),
        (b"", {"STATEROOM_PORT": "x"}, "STATEROOM_PORT: Input should be a valid integer"),
        (b"version = 2", {}, "has version 2"),
        (b"port = ", {}, "not valid TOML"),
        (b'alias = "caf\xe9"', {}, "save the text as UTF-8"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, content, variables, message):
    (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(LoadError, match=message):
        configure([], Settings(config=tmp_path / "a.toml"), variables)
