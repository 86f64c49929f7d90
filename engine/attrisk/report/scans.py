"""A scan in words, for the terminal, the webhook and the trend page."""

from attrisk.report.text import printable
from attrisk.scoring.ledger import Scan

_MOST_RISES = 5
_OUTCOMES = {
    "baseline": "baseline",
    "audited": "no significant rise",
    "skipped": "skipped, inputs unchanged",
    "failed": "failed",
}


def headline(scan: Scan) -> str:
    what = "significant rise" if scan.rises else _OUTCOMES[scan.outcome]
    return what if scan.policy is None else f"{what}; policy {scan.policy}"


def rise_lines(scan: Scan) -> list[str]:
    more = len(scan.rises) - _MOST_RISES
    return [str(rise) for rise in scan.rises[:_MOST_RISES]] + ([f"and {more} more"] if more > 0 else [])


def scan_lines(name: str, scan: Scan) -> list[str]:
    details = [scan.error.replace("\n", " ")] if scan.error else []
    for finding in scan.findings:
        exposure = finding.overall("exposure") or "not measured"
        details.append(f"{finding.model}, {finding.sensitive}: {finding.verdict}, exposure {exposure}")
    lines = [f"{name}: {headline(scan)}", *(f"  {line}" for line in details + rise_lines(scan))]
    return [printable(line) for line in lines]
