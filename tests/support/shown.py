"""Reads what `stateroom show` prints."""

import re


def facts(result):
    assert result.status == 0, result.err
    return dict(re.findall(r"^  (\S.*?)  +(.*)$", result.out, re.MULTILINE))
