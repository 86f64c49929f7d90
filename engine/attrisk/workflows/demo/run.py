"""`attrisk demo`: audit two models of generated people, and harden the one that has memorised them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from attrisk.core.errors import InputError
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.core.text import wrapped
from attrisk.formats.hardening import Hardening
from attrisk.formats.summary import Finding, Performance, Summary
from attrisk.report.hardening import hardening_text
from attrisk.runtime.executor import Execution, Workers
from attrisk.runtime.watchdog import stall_limit
from attrisk.spec.loading import load_spec, ready_spec
from attrisk.store.run_folder import RunFolder

if TYPE_CHECKING:
    from attrisk.result import HardenResult, Result

HARDENED = "hardened"


def run_demo(out: str, execution: Execution, show: Callable[[str], None]) -> tuple["Result", "HardenResult"]:
    """Audit both models into the run folder `out`, and harden the forest into a folder inside it."""
    folder, quiet = RunFolder(Location.of(out)), Progress(quiet=True)
    if not folder.location.is_local:
        raise InputError("The demo writes to a disk. Give --out a path.")
    folder.check()
    with stall_limit(), Workers(execution) as workers:
        # The libraries take seconds to import, so the workers and this process do that side by side.
        if pool := workers.for_reading(0).pool:
            pool.warm_up(["attrisk.pipeline.run", "sklearn.ensemble", "xgboost"])
        from attrisk.hardening.run import harden
        from attrisk.pipeline.load import InMemory, load_audit
        from attrisk.pipeline.run import run_resolved
        from attrisk.workflows.demo.inputs import inputs_in

        show("Auditing the model")
        spec = load_spec(ready_spec("demo.yaml"), str(inputs_in(folder)))
        inputs = load_audit(spec, InMemory(), quiet, workers.for_reading)
        audited = run_resolved(inputs, folder, workers, quiet, draw_report=True)
        show("Hardening it")
        return audited, harden(spec, folder / HARDENED, workers, quiet, audited=audited)


def demo_story(before: Summary, hardening: Hardening, after: Summary) -> str:
    """Render the decision, and then the leak, the change and the second audit, with their own figures."""
    last, (mended,) = hardening.last, after.findings
    if hardening.outcome != "hardened" or not (last and last.before and last.after and mended.is_used):
        return hardening_text(hardening)
    original = next(one for one in before.findings if one.model == mended.model)
    (trained_on, others), (now_trained_on, now_others) = _hit_rates(original), _hit_rates(mended)
    steps = (
        "1. It leaks. By querying the model, an attacker picks out people who have diabetes. The attacker is "
        f"right about {trained_on} of the picks among the people that it was trained on, and about {others} "
        "among others like them. So it has memorised who has diabetes.",
        f"2. It is hardened. attrisk retrained it with stricter settings, and chose {last.candidate}.",
        "3. It passes. The attacker now does hardly better among the people that it was trained on "
        f"({now_trained_on}) than among others ({now_others}). How well the model decides for new people "
        f"went from {last.before.value:.2f} to {last.after.score.value:.2f} (AUC: 0.5 is chance, 1 is "
        "perfect).",
    )
    return "\n".join(
        [
            "Do not ship this model as it was trained. Its hardened version may ship.",
            "",
            "The model is a random forest that decides on insurance for made-up applicants.",
            *map(wrapped, steps),
        ]
    )


def _hit_rates(finding: Finding) -> tuple[str, str]:
    """Say how often the best attack is right when it names the positive value, in each split."""
    assert finding.exposure is not None
    best = next(one for one in finding.scenarios[0].attacks if one.attack == finding.exposure.attack)
    return _precision(best.train), _precision(best.holdout)


def _precision(performance: Performance | None) -> str:
    return f"{performance.precision:.0%}" if performance and performance.precision is not None else "none"
