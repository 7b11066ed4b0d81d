"""Reads a file on the hub from any offset, over the session of the hub's client.

The hub's CDN refuses to send a very large file in one response, so each request is for a range.
"""

import logging
import time
from collections.abc import Generator, Iterator

from huggingface_hub import constants, errors, get_session, hf_raise_for_status
from huggingface_hub.utils import build_hf_headers, httpx

log = logging.getLogger(__name__)

RANGE_BYTES = 2**28
RETRY_WAITS = (1, 2, 4, 8, 16)  # seconds, for failures in a row
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


def read_ranges(url: str, start: int, size: int) -> Generator[bytes, None, None]:
    """The file's bytes from `start` on. After a dropped connection it goes on where it was."""
    position = start
    waits = iter(RETRY_WAITS)
    while position < size:
        first = position
        last = min(first + RANGE_BYTES, size) - 1
        try:
            for chunk in _read_range(url, first, last):
                position += len(chunk)
                waits = iter(RETRY_WAITS)
                yield chunk
        except (httpx.TransportError, errors.HfHubHTTPError) as fault:
            wait = next(waits, None)
            if wait is None or not _may_pass(fault):
                raise
            cause = str(fault).strip().partition("\n")[0]
            log.warning("The download was interrupted (%s); resuming in %s s", cause, wait)
            time.sleep(wait)
        else:
            if position == first:
                return  # the hub has no more; the caller's checksum tells whether that is all


def _read_range(url: str, first: int, last: int) -> Iterator[bytes]:
    headers = build_hf_headers()
    headers["Range"] = f"bytes={first}-{last}"
    headers["Accept-Encoding"] = "identity"
    timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
    with get_session().stream("GET", url, headers=headers, timeout=timeout) as response:
        hf_raise_for_status(response)
        # A mirror may ignore the range, and send the whole file.
        unwanted = 0 if response.status_code == httpx.codes.PARTIAL_CONTENT else first
        for chunk in response.iter_bytes():
            if len(chunk) > unwanted:
                yield chunk[unwanted:]
            unwanted = max(unwanted - len(chunk), 0)


def _may_pass(fault: Exception) -> bool:
    if isinstance(fault, errors.HfHubHTTPError):
        return fault.response.status_code in _PASSING_STATUSES
    return True
