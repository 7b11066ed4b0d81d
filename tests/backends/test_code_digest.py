import pytest

from backends.system.code_digest import code_digest

SOURCE = '"""A module."""\n\n\ndef scale(x):\n    """Doubles."""\n    return 2 * x  # twice\n'


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("# twice", "# two times", False),
        ("Doubles.", "Makes it twice as large.", False),
        ('"""A module."""\n', "", False),
        ("2 * x", "(\n        2 * x\n    )", False),
        ("2 * x", "3 * x", True),
        ("return 2 * x", 'return "Doubles."', True),
    ],
)
def test_only_the_code_counts(tmp_path, monkeypatch, old, new, changes):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    path = tmp_path / "module.py"
    path.write_text(SOURCE)
    before = code_digest([path])
    path.write_text(SOURCE.replace(old, new))
    assert (code_digest([path]) != before) == changes
