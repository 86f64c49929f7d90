"""Tell the demo's story in a few lines, for someone who knows none of the field's words."""

from attrisk.formats.hardening import Hardening
from attrisk.formats.summary import Finding, Performance, Summary
from attrisk.report.hardening import hardening_text
from attrisk.report.text import wrapped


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
