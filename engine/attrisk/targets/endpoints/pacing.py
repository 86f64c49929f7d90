"""When the next request may go: the rate limit, the server's own wishes, and backing off."""

import random
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 30.0


class Pace:
    """Spaces the requests of all threads evenly. Idle time earns no burst."""

    def __init__(self, per_second: float | None, clock: Callable[[], float] = time.monotonic) -> None:
        self._gap = 1 / per_second if per_second else 0.0
        self._clock = clock
        self._next = clock()
        self._lock = threading.Lock()

    def claim(self) -> float:
        """Take the next turn and return 0, or return the seconds to wait before asking again."""
        with self._lock:
            now = self._clock()
            if now < self._next:
                return self._next - now
            self._next = now + self._gap
            return 0.0

    def hold(self, seconds: float) -> None:
        """Give no thread a turn for this long."""
        with self._lock:
            self._next = max(self._next, self._clock() + seconds)


def retry_after(header: str | None) -> float | None:
    """The seconds that a Retry-After header asks for; None when it is absent or unreadable."""
    text = (header or "").strip()
    if text.replace(".", "", 1).isdecimal():
        return float(text)
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return max(0.0, (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds())


def backoff(failures: int) -> float:
    """A wait that doubles with each failure, with jitter so that threads do not return together."""
    return min(LONGEST_BACKOFF, FIRST_BACKOFF * 2.0 ** min(failures - 1, 16)) * random.uniform(0.5, 1)
