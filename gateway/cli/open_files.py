"""Makes room among the process's open files for its connections. macOS starts with only 256."""

import logging
import sys
from contextlib import suppress

log = logging.getLogger(__name__)

OTHER_FILES = 512  # weights, caches and pipes


def connections_that_fit(wanted: int) -> int:
    """Raises the soft limit on open files as far as is needed and allowed."""
    if sys.platform == "win32":
        return wanted
    import resource

    needed = wanted + OTHER_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return wanted
    allowed = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    with suppress(ValueError, OSError):  # macOS has a further limit, which it does not report
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
        soft = allowed
    fitting = min(wanted, max(soft - OTHER_FILES, soft // 2))
    if fitting < wanted:
        log.warning("Only %d files may be open, so --max-connections is %d", soft, fitting)
    return fitting
