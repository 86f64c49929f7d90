"""Show the result of `attrisk harden`: as a few lines of text, and as a page with the frontier."""

from collections.abc import Iterator, Sequence
from typing import Any

from markupsafe import Markup

from attrisk.core.text import amount, plain_table, printable, quoted, shortened, wrapped
from attrisk.formats.hardening import (
    ClassUsefulness,
    Confirmation,
    GroupUsefulness,
    Hardening,
    Prospect,
    Tried,
)
from attrisk.formats.summary import Check, Estimate
from attrisk.models.thresholds import Thresholds
from attrisk.policy.gate import LIMITS, is_breach, worst_outcome
from attrisk.policy.verdicts import may_ship, why_not_met
from attrisk.report import html
from attrisk.report.html import TONES

_SCORERS = {"roc_auc": "AUC"}
_PROSPECTS: dict[Prospect, tuple[str, str]] = {
    "promising": ("should pass", "good"),
    "leaks": ("leaks", "bad"),
    "unclear": ("may not pass", "info"),
    "not-audited": ("not audited", ""),
    "too-costly": ("loses too much", "warn"),
    "unusable": ("cannot be used", "warn"),
}
_MOST_PANELS = 6
_MOST_GROUPS = 3


def score_text(number: float, beside: float = 0) -> str:
    """Format a score, with the decimals that suit it and any larger number `beside` it."""
    return f"{number:z.3f}" if 0.01 <= max(abs(number), beside) < 10 else amount(number + 0.0)


def _interval(figure: Estimate, sign: int = 1) -> str:
    numbers = sign * figure.value, *sorted((sign * figure.low, sign * figure.high))
    return "{} ({} to {})".format(*(score_text(one, max(map(abs, numbers))) for one in numbers))


def _sign(hardening: Hardening) -> int:
    """scikit-learn negates errors so that higher is better. People read them as they are."""
    return -1 if hardening.scorer.startswith("neg_") else 1


def _measure(hardening: Hardening) -> str:
    return _SCORERS.get(hardening.scorer, hardening.scorer.removeprefix("neg_").replace("_", " "))


def measured_on(hardening: Hardening) -> str:
    places = {"holdout": "the holdout", "search": "the search's third", "train": "the training split"}
    return f"on {places[hardening.measured_on]}"


def _title(check: Check) -> str:
    title = LIMITS[check.limit].title.format(check.sensitive)
    return title if check.analysis in ("", "attribute", "membership") else f"{title} ({check.analysis})"


def _figure(check: Check | None, number: float | None = None) -> str:
    """Format a check's figure, or another number in its units."""
    if check and number is not None:
        return LIMITS[check.limit].shown(number)
    if check is None:
        return "does not apply"
    if check.limit == "max_stored_records":
        return "some" if is_breach(check) else "not known"
    if (found := check.measured) is None:
        return "a few people are singled out" if check.outcome == "breached" else "not measured"
    return (
        f"{found.value:.1%} ({found.low:.1%} to {found.high:.1%})" if check.sensitive is None else str(found)
    )


def _after(before: Check, after: Check | None) -> str:
    """Format the new model's figure. A file is checked for records only if it may hold some."""
    return "none" if after is None and before.limit == "max_stored_records" else _figure(after)


def _about(check: Check) -> tuple[object, ...]:
    return check.analysis, check.sensitive, check.limit


def _alike(check: Check, checks: Sequence[Check]) -> Check | None:
    return next((one for one in checks if _about(one) == _about(check)), None)


def _pairs(hardening: Hardening) -> list[tuple[Check, Check | None, Check | None]]:
    """Give each limit that either audit checked, with its check before and after."""
    after = hardening.last.checks if hardening.last else ()
    every = [*hardening.before, *(one for one in after if not _alike(one, hardening.before))]
    return [(one, _alike(one, hardening.before), _alike(one, after)) for one in every]


def headline(hardening: Hardening) -> str:
    last = hardening.last
    if hardening.outcome == "unchanged":
        is_met = worst_outcome(hardening.before) == "met"
        return (
            "The model meets the policy as it is, and may ship unchanged."
            if is_met
            else f"{may_ship(hardening.before, 'this model')} It is unchanged."
        )
    if hardening.outcome == "hardened" and last:
        moved = f", with {Thresholds(last.thresholds)}" if last.thresholds else ""
        return f"{may_ship(last.checks, 'the hardened model')} The change: {last.candidate}{moved}."
    closest = f" The closest: {last.candidate}." if last else ""
    return f"No model was found that meets the policy.{closest}"


def guaranteed(hardening: Hardening) -> list[str]:
    """State the guarantee, and then what it does not cover."""
    if (proven := hardening.guarantee) is None:
        return []
    file = f" It holds for the file with the SHA-256 {hardening.model_sha256}." * bool(hardening.model_sha256)
    whom = (
        "for each person, with all their records"
        if proven.unit == "person"
        else "for each record, so not for a person with several unless `data.person` names them"
    )
    return [
        f"It is proven that no attack finds more than {100 * proven.max_membership:g}% of the members, or of "
        "any group of them, at 1% false positives, even with the model's file.",
        f"That is differential privacy with epsilon {proven.epsilon:g} and delta {proven.delta:g}, "
        f"{whom}.{file}",
        "It does not cover patterns in the population, the columns' names and how they are read, any step "
        "that made the table from many people's records, the original model, or these reports and their "
        "thresholds. Each further model of the same people weakens it, and so does retraining until one "
        "passes.",
    ]


def remarks(hardening: Hardening) -> Iterator[str]:
    """Say what a reader must know beside the headline."""
    yield from hardening.obstacles
    if hardening.outcome != "none":
        signed = (
            one for one in (hardening.last.checks if hardening.last else hardening.before) if one.acceptance
        )
        yield from (why_not_met(one, quoted([one.topic])) for one in signed)
    if failed := [one.candidate for one in hardening.confirmations[:-1]]:
        yield f"{quoted(failed)} came first, and failed. Each further try flatters the result a little."
    if hardening.candidates and hardening.recipe and hardening.recipe.includes_holdout:
        yield "The original was trained on the holdout too, so the new model is fitted on both splits."
    if hardening.last and hardening.measured_on == "search":
        yield (
            "No holdout has enough new people to judge usefulness. That and whom it flags were measured "
            "on the search's third of the training records, with both recipes fitted on the rest. The same "
            "third chose the change, which flatters it a little."
        )
    if hardening.outcome == "hardened" and hardening.last:
        if (overall := hardening.last.after) is None:
            yield f"The {_measure(hardening)} is not shown: it is undefined or rests on one person's label."
        elif overall.loss.low > 0:
            yield f"Overall, the {_measure(hardening)} is worse by {_interval(overall.loss)}."
        for group in _paying(hardening.last)[:_MOST_GROUPS]:
            lost = f"{_measure(hardening)} is worse by {_interval(group.after.loss)}"
            yield f"Where {group.description}, the {lost}."
    if names := _no_longer_attacked(hardening):
        yield (
            "A flagged column is attacked only in a model that takes it. To attack it all the same, "
            f"list {quoted(names)} under `sensitive`."
        )
    yield from hardening.notes


def _no_longer_attacked(hardening: Hardening) -> list[str]:
    if not (last := hardening.last):
        return []
    left_out = next((one.without for one in hardening.candidates if one.name == last.candidate), ())
    unchecked = {one.sensitive for one in hardening.before} - {one.sensitive for one in last.checks}
    return [name for name in left_out if name in unchecked]


def _paying(confirmation: Confirmation) -> list[GroupUsefulness]:
    """List the groups that are clearly served worse, the surest first."""
    return sorted(
        (one for one in confirmation.groups if one.after.loss.low > 0), key=lambda one: -one.after.loss.low
    )


def _rarest(last: Confirmation | None) -> list[ClassUsefulness]:
    """Pick the class whose figures say most: the smallest that can be shown."""
    return [min(last.classes, key=lambda one: one.n)] if last and last.classes else []


def _code_blocks(hardening: Hardening) -> list[tuple[str, Sequence[str]]]:
    blocks = (
        ("To train it yourself, add this before you fit:", hardening.code),
        (
            "Add this where you serve it:" if hardening.guarantee else "Add this after you fit:",
            hardening.code_after_fit,
        ),
    )
    return [(lead, code) for lead, code in blocks if code]


def hardening_text(hardening: Hardening) -> str:
    """Render the decision, before beside after, and the change as code."""
    last, sign = hardening.last, _sign(hardening)
    rows = [
        [_title(one), _figure(one, one.at_most), _figure(before), *[_after(one, after)] * bool(last)]
        for one, before, after in _pairs(hardening)
    ]
    if last and last.before and last.after:
        scores = (score_text(sign * one.value) for one in (last.before, last.after.score))
        rows.append([f"{_measure(hardening)} {measured_on(hardening)}", "", *scores])
    for one in _rarest(last):
        rows.append(
            [f"answers “{one.name}” for", "", *(f"{own.share:.1%}" for own in (one.before, one.after))]
        )
        rows.append(
            [f"recall of “{one.name}”", "", *(f"{own.recall:.1%}" for own in (one.before, one.after))]
        )
    heads = ["", "limit", *(["before", "after"] if last else ["measured"])]
    parts = [
        "\n".join([wrapped(headline(hardening)), *(wrapped(f"  {one}") for one in hardening.conditions)]),
        "\n".join(map(wrapped, guaranteed(hardening))),
        plain_table(heads, rows),
        "\n".join(map(wrapped, remarks(hardening))),
    ]
    for lead, code in _code_blocks(hardening):
        parts.append("\n".join([lead, *(f"    {printable(line)}" for line in code)]))
    return "\n\n".join(filter(None, parts))


def hardening_page(hardening: Hardening) -> str:
    """Render `report.html`: one self-contained page."""
    sign = _sign(hardening)
    return str(
        html.render(
            "hardening.html",
            hardening=hardening,
            last=hardening.last,
            headline=headline(hardening),
            tone={0: "good", 3: "bad"}.get(hardening.exit_status, "info"),
            remarks=[*hardening.conditions, *remarks(hardening)],
            guaranteed=guaranteed(hardening),
            pairs=_pairs(hardening),
            code_blocks=_code_blocks(hardening),
            limits=hardening.before[:_MOST_PANELS],
            measure=_measure(hardening),
            where=measured_on(hardening),
            is_error=sign < 0,
            frontier=_frontier(hardening),
            prospects=_PROSPECTS,
            tones=TONES,
            title_of=_title,
            figure=_figure,
            figure_after=_after,
            alike=_alike,
            score=lambda found: _interval(found, sign),
            change=lambda loss: _interval(loss, -sign),
        )
    )


def _frontier(hardening: Hardening) -> Markup | None:
    """Plot usefulness against leakage for the audited candidates, with one panel for each limit."""
    audited = [one for one in hardening.candidates if one.checks and one.usefulness]
    limits = hardening.before[:_MOST_PANELS]
    if not audited:
        return None
    across = min(len(limits), 2)
    down = -(-len(limits) // across)
    with html.figure(4.6 * across, 0.5 + 3 * down) as drawn:
        panels = drawn.subplots(down, across, sharey=True, squeeze=False).ravel()
        for axes, limit in zip(panels, limits, strict=False):
            _draw_panel(axes, limit, audited, hardening)
        for axes in panels[::across]:
            axes.set_ylabel(shortened(_measure(hardening)))
        for axes in panels[len(limits) :]:
            axes.remove()
        drawn.legend(
            *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2 * across, fontsize=9
        )
        return html.svg(drawn, "Usefulness against leakage, for each audited candidate")


def _draw_panel(axes: Any, limit: Check, audited: Sequence[Tried], hardening: Hardening) -> None:
    sign, chosen = _sign(hardening), hardening.last and hardening.last.candidate
    ringed = "chosen" if hardening.outcome == "hardened" else "closest"
    for place, ladder in enumerate(dict.fromkeys(one.ladder for one in audited)):
        colour, points = html.SERIES[place % len(html.SERIES)], []
        for one in sorted((one for one in audited if one.ladder == ladder), key=lambda one: one.rung):
            if (check := _alike(limit, one.checks)) and (leak := check.measured) and one.usefulness:
                points.append((leak.value, score := sign * one.usefulness.score.value))
                axes.hlines(score, leak.low, leak.high, colour, linewidth=0.8, alpha=0.6)
                if one.name == chosen:
                    axes.plot(*points[-1], "o", markersize=13, fillstyle="none", color=html.INK, label=ringed)
                elif one is hardening.candidates[0]:
                    axes.plot(
                        *points[-1], "s", markersize=11, fillstyle="none", color=html.INK, label="original"
                    )
        if points:
            axes.plot(*zip(*points, strict=True), "o-", color=colour, markersize=5, label=shortened(ladder))
    axes.axvline(limit.at_most, color=html.MUTED, linestyle="--", linewidth=1, label="limit")
    axes.set_xlabel(shortened(_title(limit), 50))
    if limit.sensitive is None:
        axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.margins(0.08, 0.12)
    axes.grid()
