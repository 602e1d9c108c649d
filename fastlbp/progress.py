"""Progress bars on standard error."""

import sys
import threading
import time
from typing import Any, Self

_QUIET_SECONDS = 0.3
_LOG_SECONDS = 10


class Progress:
    """Appears once the work has taken a moment. A log file gets a line every ten seconds."""

    def __init__(self, title: str, total: int, unit: str, show: bool) -> None:
        self._options = {"desc": title, "total": total, "unit": f" {unit}"}
        self._terminal = show and sys.stderr.isatty()
        quiet = _QUIET_SECONDS if self._terminal else _LOG_SECONDS
        self._due = time.monotonic() + quiet if show else float("inf")
        self._done = 0
        self._bar: Any = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def update(self, count: int) -> None:
        with self._lock:
            self._done += count
            if self._bar is not None:
                self._bar.update(count)
            elif time.monotonic() > self._due:
                from tqdm import tqdm

                pause = 0.1 if self._terminal else _LOG_SECONDS
                self._bar = tqdm(**self._options, initial=self._done, unit_scale=True, leave=False, mininterval=pause)
