"""What can go wrong in a download, in words that say what to do."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import constants, errors

from backends.checkpoint.hub.cache import NotDownloadedError
from backends.protocol import LoadError

DISK_ADVICE = "Free some, or set HF_HUB_CACHE to a folder on another disk"


@contextmanager
def hub_faults(wanted: str, revision: str | None) -> Iterator[None]:
    """`wanted` begins a sentence that says what is missing."""
    try:
        yield
    except LoadError:
        raise
    except errors.GatedRepoError as fault:
        raise LoadError(
            "it is gated: accept its terms on huggingface.co, then run `hf auth login`"
        ) from fault
    except errors.RevisionNotFoundError as fault:
        if revision is None:
            raise LoadError(
                "its commit in the cache is gone from huggingface.co; remove it with `hf cache rm`"
            ) from fault
        raise LoadError(f"it has no revision {revision!r}") from fault
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as fault:
        raise LoadError(
            "it is neither a folder nor a model on huggingface.co "
            "(for a private one, run `hf auth login`)"
        ) from fault
    except Exception as fault:  # the hub client lets its transport's own errors through
        raise _disk_fault(fault) or _network_fault(fault, wanted) from fault


def _disk_fault(fault: Exception) -> LoadError | None:
    if not isinstance(fault, OSError):
        return None
    cache = constants.HF_HUB_CACHE
    if fault.errno in (errno.ENOSPC, errno.EDQUOT):
        return LoadError(f"there is no disk space left in {cache}. {DISK_ADVICE}")
    if fault.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EFBIG):
        return LoadError(
            f"cannot write to {cache} ({fault.strerror}); set HF_HUB_CACHE to another folder"
        )
    return None


def _network_fault(fault: Exception, wanted: str) -> NotDownloadedError:
    if constants.is_offline_mode():
        return NotDownloadedError(f"{wanted}, and HF_HUB_OFFLINE is set")
    cause = str(fault).strip().partition("\n")[0] or type(fault).__name__
    return NotDownloadedError(f"{wanted}, and huggingface.co did not give it ({cause})")
