"""The date that a chat template prints. It is in the prompt, so a replay needs the same one."""

from datetime import datetime, time, timedelta


class TemplateClock:
    """One request's `strftime_now`. It stands still, since a prompt is rendered several times."""

    def __init__(self, pinned: datetime | None) -> None:
        self._now = pinned or datetime.now()
        self._patterns: set[str] = set()

    def __deepcopy__(self, memo: object) -> "TemplateClock":
        """Some templates get a copy of their variables, but all must read the one clock."""
        return self

    def strftime(self, pattern: str, days_ago: int = 0) -> str:
        self._patterns.add(pattern)
        return (self._now - timedelta(days=days_ago)).strftime(pattern)

    def reading(self) -> str | None:
        """What pins all that the template has asked for, in ISO 8601. None if it has not asked."""
        if not self._patterns:
            return None
        now = self._now
        midnight = datetime.combine(now.date(), time())
        if all(now.strftime(pattern) == midnight.strftime(pattern) for pattern in self._patterns):
            return now.date().isoformat()
        return now.isoformat()
