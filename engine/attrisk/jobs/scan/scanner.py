"""One round over many specs, and what follows it: alerts, retention, the trend page and the metrics."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from attrisk.errors import AttriskError, ExitStatus, InputError
from attrisk.jobs.scan.one import Audit, failed, scan_spec
from attrisk.jobs.scan.webhook import Undelivered, Webhook
from attrisk.locations import Location
from attrisk.report.progress import Progress
from attrisk.report.prometheus import prometheus_text
from attrisk.report.trend import Trend, trend_page
from attrisk.scoring.ledger import Ledger, worst_status
from attrisk.spec.loading import load_spec
from attrisk.store.folder import REPORT
from attrisk.store.history import TREND, History


@dataclass(frozen=True)
class Round:
    """What one scan of all the specs found."""

    ledgers: tuple[Ledger, ...]
    """One for each spec. The last scan in each is this round's."""
    problems: tuple[str, ...]
    """What failed besides audits, such as the delivery of an alert."""

    @property
    def exit_status(self) -> ExitStatus:
        statuses = [ledger.scans[-1].exit_status for ledger in self.ledgers]
        return worst_status(statuses + [ExitStatus.FAILED] * len(self.problems))


@dataclass(frozen=True)
class Scanner:
    history: History
    audit: Audit
    progress: Progress
    keep: int
    """How many run folders each audit keeps."""
    webhook: Webhook | None = None
    prometheus: Location | None = None

    def scan(self, specs: Sequence[str]) -> Round:
        ledgers: dict[str, Ledger] = {}
        problems: list[str] = []
        with self.history.held():
            for path in {Location.of(path): path for path in specs}.values():
                self.progress.say(f"Scanning {path}")
                ledger = self._with_alert(self._scan(path, ledgers))
                ledgers[ledger.name] = ledger
                shelf = self.history.shelf(ledger.name)
                with _noting(problems, f"The scan of {ledger.name} was not stored"):
                    shelf.write(ledger)
                    shelf.retain(ledger.next_run - 1, self.keep)
                ledgers[ledger.name] = self._deliver(ledger, problems)
            with _noting(problems, "The trend page was not written"):
                page = trend_page(list(self._trends(ledgers, problems)))
                (self.history.location / TREND).write_bytes(page.encode())
            if self.prometheus is not None:
                with _noting(problems, f"{self.prometheus} was not written"):
                    self.prometheus.write_bytes(prometheus_text(list(ledgers.values())))
        return Round(tuple(ledgers.values()), tuple(problems))

    def _scan(self, path: str, done: dict[str, Ledger]) -> Ledger:
        try:
            spec = load_spec(path)
            if spec.name in done:
                raise InputError(
                    f"{path} and {done[spec.name].spec} are both named {spec.name!r}. Give each a `name`."
                )
            shelf = self.history.shelf(spec.name)
            ledger = shelf.read(Ledger) or Ledger(name=spec.name, spec=path)
        except (AttriskError, OSError) as error:
            return failed(self._stand_in(path, done), error)
        if ledger.spec != path:
            self.progress.say(
                f"  {spec.name} was last scanned from {ledger.spec}, and is compared with that."
            )
        return scan_spec(spec, ledger.model_copy(update={"spec": path}), shelf, self.audit)

    def _stand_in(self, path: str, done: dict[str, Ledger]) -> Ledger:
        """Where the failure of a spec without a usable name goes: to the audit that the file last held."""
        known = [
            each for each in self._stored([]) if each.spec == path and each.name not in done and each.scans
        ]
        return max(
            known, key=lambda each: each.scans[-1].time, default=Ledger(name=_nameless(path), spec=path)
        )

    def _with_alert(self, ledger: Ledger) -> Ledger:
        scan = ledger.scans[-1]
        if self.webhook is None or scan.outcome == "skipped" or scan.exit_status == ExitStatus.DONE:
            return ledger
        return ledger.with_scan(scan.model_copy(update={"alert": "pending"}))

    def _deliver(self, ledger: Ledger, problems: list[str]) -> Ledger:
        """Send the alerts that are owed, the oldest first."""
        cause = "no webhook is set"
        for scan in ledger.pending:
            if self.webhook is None:
                break
            try:
                self.webhook.deliver(ledger.name, scan)
            except Undelivered as undelivered:
                cause = f"the webhook {undelivered}"
                if undelivered.is_down:
                    break
            else:
                ledger = ledger.with_scan(scan.model_copy(update={"alert": "delivered"}))
                with _noting(problems, f"The delivery of an alert about {ledger.name} was not stored"):
                    self.history.shelf(ledger.name).write(ledger)
        if owed := len(ledger.pending):
            alerts = "1 alert" if owed == 1 else f"{owed} alerts"
            problems.append(
                f"Could not deliver {alerts} about {ledger.name}: {cause}. The next scan tries again."
            )
        return ledger

    def _trends(self, scanned: dict[str, Ledger], problems: list[str]) -> Iterator[Trend]:
        mended = {_nameless(each.spec) for each in scanned.values()} - scanned.keys()
        for ledger in self._stored(problems):
            shelf = self.history.shelf(ledger.name)
            if ledger.name in mended and not self._deliver(ledger, problems).pending:
                shelf.location.remove()
                continue
            top = f"{self.history.location}/"
            yield Trend(
                ledger, {run: (shelf.run(run) / REPORT).uri.removeprefix(top) for run in shelf.runs()}
            )

    def _stored(self, problems: list[str]) -> Iterator[Ledger]:
        for shelf in self.history.shelves():
            with _noting(problems, "An audit is missing from the trend page"):
                if (ledger := shelf.read(Ledger)) is not None:
                    yield ledger


def _nameless(path: str) -> str:
    return f"{path} (unread)"


@contextlib.contextmanager
def _noting(problems: list[str], what: str) -> Iterator[None]:
    """A failure here is reported at the end, and stops nothing else."""
    try:
        yield
    except (AttriskError, OSError) as error:
        problems.append(f"{what}: {error}")
