"""Progress on standard error: bars on a terminal, plain lines elsewhere."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TypeAlias

from attrisk.core.streams import own_stream, show
from attrisk.core.text import printable

Advance: TypeAlias = Callable[[int], None]

_SECONDS_BETWEEN_LINES = 10


class Progress:
    """Tells the user what a job is doing, and keeps how long each stage took."""

    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self.seconds: dict[str, float] = {}
        self._above_bar: Callable[[str], None] | None = None

    def say(self, text: str) -> None:
        if self._above_bar:
            self._above_bar(printable(text))
        elif not self.quiet:
            show(printable(text), "stderr")

    @contextlib.contextmanager
    def stage(self, title: str, total: int) -> Iterator[Advance]:
        """Show a stage of `total` steps. Call what it yields with the number of steps just finished."""
        shown = self._bar if not self.quiet and own_stream("stderr").isatty() else self._lines
        started = time.monotonic()
        with shown(title, total) as advance:
            yield advance
        self.seconds[title] = self.seconds.get(title, 0) + time.monotonic() - started

    @contextlib.contextmanager
    def _lines(self, title: str, total: int) -> Iterator[Advance]:
        started = last = time.monotonic()
        done = 0

        def advance(steps: int) -> None:
            nonlocal done, last
            done += steps
            if done < total and time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                self.say(f"{title}: {done:,} of {total:,}")

        if total > 1:
            self.say(f"{title}: 0 of {total:,}")
        yield advance
        if done or time.monotonic() - started >= _SECONDS_BETWEEN_LINES:
            self.say(f"{title}: done in {time.monotonic() - started:.1f} s")

    @contextlib.contextmanager
    def _bar(self, title: str, total: int) -> Iterator[Advance]:
        from rich import console, progress

        with progress.Progress(
            progress.TextColumn("{task.description:<20}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=console.Console(file=own_stream("stderr"), highlight=False),
            redirect_stdout=False,
            redirect_stderr=False,
        ) as bars:
            task = bars.add_task(printable(title), total=total)
            outer, self._above_bar = self._above_bar, bars.console.out
            try:
                yield lambda steps: bars.advance(task, steps)
            finally:
                self._above_bar = outer
            bars.update(task, completed=total)


@contextlib.contextmanager
def fleeting_status(first: str) -> Iterator[Callable[[str], None]]:
    """Show what is going on in a terminal's line that is wiped at the end. Yields a way to change it."""
    from rich import console, live, spinner

    status, screen = spinner.Spinner("dots", first, style="green"), console.Console(file=own_stream("stderr"))
    with live.Live(status, console=screen, transient=True, redirect_stdout=False, redirect_stderr=False):
        yield lambda text: status.update(text=text)


class Meter:
    """Counts the steps of a stage that may begin before it is shown, beside an earlier one."""

    def __init__(self, title: str) -> None:
        self.title, self.total, self._done = title, 0, 0
        self._show: Advance | None = None

    def advance(self, steps: int = 1) -> None:
        self._done += steps
        if self._show:
            self._show(steps)

    @contextlib.contextmanager
    def shown(self, progress: Progress) -> Iterator[None]:
        with progress.stage(self.title, self.total) as self._show:
            self._show(self._done)
            yield
        self._show = None
