"""`--cron`."""

from datetime import UTC, datetime
from importlib.resources import files

import pytest

from attrisk.core.errors import InputError
from attrisk.core.progress import Progress
from attrisk.workflows.scan import schedule as schedules
from attrisk.workflows.scan.schedule import Schedule, repeat
from tests.support import status_of


def times(expression, zone, start, count):
    schedule, moment, found = Schedule.parse(expression, zone), datetime.fromisoformat(start), []
    for _ in range(count):
        moment = schedule.after(moment.timestamp())
        found.append(f"{moment.astimezone(UTC):%d %H:%M}")
    return found


def test_a_nightly_scan_runs_once_each_night_when_the_clocks_change():
    assert times("30 2 * * *", "Europe/Berlin", "2026-03-28T00:00Z", 3) == [
        "28 01:30",
        "29 01:00",
        "30 00:30",
    ]
    assert times("30 2 * * *", "Europe/Berlin", "2026-10-24T00:00Z", 3) == [
        "24 00:30",
        "25 00:30",
        "26 01:30",
    ]
    assert times("30 2 * * *", "Europe/Berlin", "2026-10-25T01:10Z", 1) == ["26 01:30"]
    assert times("@hourly", "Europe/Berlin", "2026-10-24T23:30Z", 3) == ["25 00:00", "25 01:00", "25 02:00"]


def test_the_default_zone_is_the_machines(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Kolkata")
    assert times("@daily", None, "2026-01-01T00:00Z", 1) == ["01 18:30"]


@pytest.mark.parametrize(
    "zone", [":Asia/Kolkata", str(files("tzdata") / "zoneinfo/Asia/Kolkata")], ids=["colon", "file"]
)
def test_a_zone_may_be_written_as_in_tz(zone):
    assert times("@daily", zone, "2026-01-01T00:00Z", 1) == ["01 18:30"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--cron", "nightly"], "30 2 * * *"),
        (["--cron", ""], "30 2 * * *"),
        (["--cron", "30 2 * * * *"], "five fields"),
        (["--cron", "0 30 2 * * * 2030"], "five fields"),
        (["--cron", "61 * * * *"], "Bad minute"),
        (["--cron", "0 0 30 2 *"], "day-of-month"),
        (["--cron", "@daily", "--timezone", "Europe/Pariss"], "Did you mean 'Europe/Paris'"),
        (["--timezone", "UTC"], "applies to --cron"),
    ],
)
def test_a_bad_schedule_is_refused_at_once(tmp_path, capsys, options, words):
    assert status_of("scan", "audit.yaml", "--history", tmp_path, *options) == 2
    assert words in capsys.readouterr().err


class Clock:
    now = 10.0

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def test_it_outlives_a_failure_and_makes_up_no_missed_time(monkeypatch, capsys):
    clock, started = Clock(), []
    monkeypatch.setattr(schedules, "time", clock)

    def task():
        started.append(clock.now)
        if len(started) == 1:
            raise InputError("Another run is using it.")
        if len(started) == 4:
            raise KeyboardInterrupt
        clock.now += 150 if len(started) == 2 else -30  # a long scan, then a clock that is set back

    repeat(task, Schedule("* * * * *", UTC), Progress())
    assert started == [60, 120, 300, 360]
    assert "Another run is using it." in capsys.readouterr().err
