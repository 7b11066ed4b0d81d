import errno
from unittest.mock import Mock

import huggingface_hub
import pytest
from huggingface_hub import errors

from backends.checkpoint.hub.files import ModelFiles
from backends.protocol import LoadError


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (errors.GatedRepoError("", response=Mock()), "gated"),
        (errors.RepositoryNotFoundError("", response=Mock()), "neither a folder nor a model"),
        (errors.RevisionNotFoundError("", response=Mock()), "no revision 'v9'"),
        (OSError("no route\nand more"), r"\(no route\)"),
        (OSError(errno.ENOSPC, "No space left on device"), "no disk space left.*HF_HUB_CACHE"),
        (OSError(errno.EROFS, "Read-only file system"), r"cannot write to .*\(Read-only"),
    ],
)
def test_each_answer_of_the_hub_has_its_own_message(monkeypatch, fault, message):
    def download(*_, local_files_only, **__):
        raise errors.LocalEntryNotFoundError("") if local_files_only else fault

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(LoadError, match=message):
        ModelFiles("acme/model", "v9")
