"""Repeat a scan at the times that a cron expression names."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from attrisk.core.errors import AttriskError, InputError, did_you_mean
from attrisk.core.progress import Progress

_LONGEST_NAP = 30.0
_SYSTEM_ZONE = Path("/etc/localtime")
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Schedule:
    """A cron expression in a time zone."""

    expression: str
    zone: tzinfo

    @classmethod
    def parse(cls, expression: str, zone: str | None) -> "Schedule":
        """Check an expression and a zone. Without a zone, this machine's is used."""
        schedule = cls(_NICKNAMES.get(expression.strip(), expression), _zone(zone))
        # cronsim reads six fields as starting with seconds, so a nightly scan would run every hour.
        if len(schedule.expression.split()) != 5:
            raise _unusable(expression, "It must have five fields")
        schedule.after(time.time())
        return schedule

    def after(self, moment: float) -> datetime:
        """Find the first scheduled time after a Unix time."""
        try:
            # Within the hour that the clocks repeat, cronsim can offer a time that has passed.
            times = CronSim(self.expression, datetime.fromtimestamp(moment, self.zone))
            found: datetime = next(each for each in times if each.timestamp() > moment)
        except (CronSimError, StopIteration) as error:
            raise _unusable(self.expression, str(error) or "It never comes") from None
        return found


def _unusable(expression: str, problem: str) -> InputError:
    return InputError(
        f"--cron {expression!r}: {problem}. Give minute, hour, day, month and weekday, such as '30 2 * * *'."
    )


def repeat(task: Callable[[], object], schedule: Schedule, progress: Progress) -> None:
    """Run until interrupted. Times that pass while the task runs are not made up for."""
    last = 0.0
    try:
        while True:
            due = schedule.after(max(time.time(), last))
            progress.say(f"Next scan at {due:%Y-%m-%d %H:%M:%S %Z}.")
            last = due.timestamp()
            while (left := last - time.time()) > 0:
                time.sleep(min(left, _LONGEST_NAP))  # short naps notice a suspend or a clock change
            try:
                task()
            except (AttriskError, OSError) as error:
                progress.say(f"This scan did not run: {error}")
    except KeyboardInterrupt:
        progress.say("Stopped.")


def _zone(name: str | None) -> tzinfo:
    """Find a time zone by name or by file, as `TZ` gives one. The default is the machine's."""
    name = (name or os.environ.get("TZ", "")).removeprefix(":")
    try:
        if name and not name.startswith("/"):
            return ZoneInfo(name)
        if not name and not _SYSTEM_ZONE.is_file():
            return UTC
        with Path(name or _SYSTEM_ZONE).open("rb") as file:
            return ZoneInfo.from_file(file)
    except (KeyError, ValueError, OSError):
        hint = did_you_mean(name, available_timezones()) or " Give --timezone a name such as Europe/Paris."
        raise InputError(f"There is no time zone {name!r}.{hint}") from None
