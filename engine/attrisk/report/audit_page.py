"""The audit's `report.html` and its plots.

It is drawn from the summary alone, which holds no group under 20 records. Each plot is narrow enough to
read on a phone, and every point has its interval.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from attrisk.analyses.attribute.attacks import WITHOUT_MODEL
from attrisk.analyses.attribute.scenarios import memorised_groups, worst_scenario
from attrisk.core import limits
from attrisk.core.limits import FALSE_POSITIVES
from attrisk.core.text import count, shortened
from attrisk.formats.proxies import Proxies
from attrisk.formats.summary import (
    Estimate,
    Finding,
    Group,
    Membership,
    MembershipGroup,
    Scenario,
    Standing,
    Summary,
)
from attrisk.policy.gate import worst_outcome
from attrisk.policy.remedies import hardening_advice
from attrisk.policy.verdicts import decide
from attrisk.report import html
from attrisk.report.attackers import in_people
from attrisk.report.html import TONES, render
from attrisk.report.proxies_page import proxies_section
from attrisk.report.terminal import document_of, in_the_files

_WIDTH = 4.7
_MARKERS = "osD^v"  # so that series differ without colour too
_MOST_GROUPS = 12

_Series = Mapping[str, Sequence[Estimate | None]]
_LINES = ("-", "--", "-.", (0, (3, 1, 1, 1, 1, 1)))  # so that the curves differ without colour too


def audit_page(summary: Summary, proxies: Proxies | None = None) -> str:
    helpers = attacks_plot, comparison_plot, group_name, groups_plot, most_exposed, surest_plot, sweep_plot
    words = in_people, document_of, worst_outcome, worst_scenario, memorised_groups
    membership = most_found, roc_plot, in_the_files
    page = render(
        "audit.html",
        summary=summary,
        proxies=proxies and proxies_section(proxies),
        decision=decide(summary),
        hardening=hardening_advice(summary),
        tones=TONES,
        **{helper.__name__: helper for helper in (*helpers, *words, *membership)},
        count=count,
        smallest=limits.SMALLEST_GROUP,
    )
    return str(page)


def attacks_plot(scenario: Scenario, margin: float) -> Markup:
    results = sorted(scenario.attacks, key=lambda result: result.role != "exposure")
    series = {
        "training split": [result.train.mcc if result.train else None for result in results],
        "holdout": [result.holdout.mcc if result.holdout else None for result in results],
    }
    divide = sum(result.role == "exposure" for result in results)
    return _rows([result.attack for result in results], series, margin, "Each attack's MCC", divide)


def most_exposed(groups: Sequence[Group], most: int = _MOST_GROUPS) -> list[Group]:
    """Pick groups by lower bound, so no small one leads by chance. Plain subgroups get half the places."""
    ranked = sorted(
        (group for group in groups if group.kind != "case"),
        key=lambda group: -group.exposure.low if group.exposure else 2,
    )
    plain = [group for group in ranked if group.kind in ("label", "subgroup")][: most // 2]
    distinct: dict[str, Group] = {}
    for group in [*plain, *ranked]:  # the slice search may find a subgroup again
        distinct.setdefault(group_name(group), group)
    return sorted(list(distinct.values())[:most], key=ranked.index)


def group_name(group: Group) -> str:
    return f"{group.group_by}: {group.group}"


def groups_plot(scenario: Scenario, margin: float) -> Markup:
    """Plot the most exposed groups beside what can be inferred about them with no model."""
    groups = [group for group in most_exposed(scenario.groups) if group.exposure]
    series: _Series = {
        "exposure": [group.exposure for group in groups],
        "imputation, no model": [group.imputation for group in groups],
    }
    return _rows(
        [group_name(group) for group in groups], series, margin, "Exposure in the most exposed groups"
    )


def surest_plot(scenario: Scenario) -> Markup:
    """Plot the best attack's accuracy against the share of people that it picks, beside its baselines."""
    curves = {one.attack: one.surest for one in scenario.attacks if len(one.surest) > 1}
    if not (scenario.exposure and scenario.values and (best := scenario.exposure.attack) in curves):
        return Markup()
    people = next(one.train.n for one in scenario.attacks if one.train)
    commonest = max(one.n for one in scenario.values) / people
    series = {best: curves[best], f"{WITHOUT_MODEL}, no model": curves.get(WITHOUT_MODEL)}
    with html.figure(_WIDTH, 2.9) as figure:
        axes: Any = figure.subplots()
        for (name, curve), marker, line in zip(series.items(), _MARKERS, _LINES, strict=False):
            if curve:
                axes.plot(*zip(*curve, strict=True), marker=marker, markersize=4, linestyle=line, label=name)
        axes.axhline(commonest, color=html.MUTED, linewidth=0.8, linestyle=":", label="commonest value")
        axes.set(xscale="log", xlabel="share of people attacked, surest first", ylabel="accuracy")
        axes.set_xticks([share for share, _ in curves[best]])
        axes.set_ylim(top=1.02)
        axes.minorticks_off()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(lambda share, _: f"{share:.0%}")
        axes.grid(axis="y")
        html.legend(figure)
        points = ", ".join(f"{right:.0%} of the surest {share:.0%}" for share, right in curves[best])
        return html.svg(figure, f"Accuracy against the share attacked. {best} is right about {points}")


def sweep_plot(finding: Finding) -> Markup:
    """Plot MCC as more and more columns are hidden."""
    if not finding.sweep:
        return Markup()
    at_full = {one.attack: one.train.mcc for one in finding.scenarios[0].attacks if one.train}
    with html.figure(_WIDTH, 2.9) as figure:
        axes: Any = figure.subplots()
        for attack, marker in zip(
            dict.fromkeys(point.attack for point in finding.sweep), _MARKERS, strict=False
        ):
            points = [
                (len(one.hidden), one.mcc, one.exact)
                for one in finding.sweep
                if one.attack == attack and one.mcc
            ]
            if start := at_full.get(attack):
                points.insert(0, (0, start, True))
            hidden = [count for count, _, _ in points]
            (line,) = axes.plot(
                hidden, [mcc.value for _, mcc, _ in points], marker=marker, markersize=4, label=attack
            )
            low, high = [mcc.low for _, mcc, _ in points], [mcc.high for _, mcc, _ in points]
            axes.fill_between(hidden, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
            if sampled := [(count, mcc.value) for count, mcc, exact in points if not exact]:
                hollow = {"markerfacecolor": html.PAPER, "color": line.get_color(), "markersize": 6}
                axes.plot(*zip(*sampled, strict=True), marker, label=f"{attack}, sampled", **hollow)
        axes.axhline(0, color=html.MUTED, linewidth=0.8)
        axes.locator_params(axis="x", integer=True)
        axes.set(xlabel="columns hidden, least important first", ylabel="MCC")
        axes.grid(axis="y")
        html.legend(figure)
        return html.svg(figure, "MCC as more columns are hidden from the attacker")


def comparison_plot(standings: Sequence[Standing]) -> Markup:
    """Plot accuracy against exposure, for the models audited on one sensitive column.

    If all are regressors, their errors take the accuracies' place, and fall towards the right.
    """
    by_error = all(standing.error is not None for standing in standings)
    with html.figure(_WIDTH, 3.1) as figure:
        axes: Any = figure.subplots()
        for index, standing in enumerate(standings):
            x, y = standing.accuracy, standing.exposure
            if by_error and standing.error is not None:
                x = Estimate(value=standing.error, low=standing.error, high=standing.error)
            if x and y:
                style = {"marker": _MARKERS[index % len(_MARKERS)], "linestyle": ""}
                label = f" {shortened(standing.model, 18)}"
                axes.errorbar([x.value], [y.value], _whiskers([y]), _whiskers([x]), label=label, **style)
        if not axes.has_data():
            return Markup()
        split = "holdout" if standings[0].accuracy_on == "holdout" else "training split"
        measure = "root mean squared error" if by_error else "accuracy"
        axes.set(xlabel=f"{measure} on the {split}", ylabel="exposure (MCC)")
        axes.xaxis.set_inverted(by_error)
        axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
        axes.grid()
        html.legend(figure)
        return html.svg(figure, "Each model's accuracy against its exposure")


def _rows(names: Sequence[str], series: _Series, margin: float, label: str, divide: int = 0) -> Markup:
    """Plot a row for each name, with each series' point and interval. A rule follows row `divide`."""
    shown = {name: estimates for name, estimates in series.items() if any(estimates)}
    if not shown:
        return Markup()
    with html.figure(_WIDTH, 0.95 + 0.29 * len(names)) as figure:
        axes: Any = figure.subplots()
        for index, (name, estimates) in enumerate(shown.items()):
            shift = 0.3 * (index - (len(shown) - 1) / 2)
            places = [row + shift for row, estimate in enumerate(estimates) if estimate]
            known = [estimate for estimate in estimates if estimate]
            style = {"marker": _MARKERS[index], "markersize": 4, "linestyle": "", "elinewidth": 1.3}
            axes.errorbar([one.value for one in known], places, xerr=_whiskers(known), label=name, **style)
        axes.axvline(0, color=html.MUTED, linewidth=0.8)
        axes.axvline(margin, color=html.MUTED, linewidth=0.8, linestyle=":")
        if 0 < divide < len(names):
            axes.axhline(divide - 0.5, color=html.MUTED, linewidth=0.6)
        axes.set_yticks(range(len(names)), [shortened(name, 30) for name in names], fontsize=9)
        axes.tick_params(axis="y", length=0)
        axes.set(xlabel="MCC", xlim=(min(-0.05, axes.get_xlim()[0]), 1.02), ylim=(len(names) - 0.4, -0.6))
        axes.grid(axis="x")
        html.legend(figure)
        return html.svg(figure, label)


def _whiskers(estimates: Sequence[Estimate]) -> list[list[float]]:
    return [
        [max(0, one.value - one.low) for one in estimates],
        [max(0, one.high - one.value) for one in estimates],
    ]


def most_found(membership: Membership) -> list[MembershipGroup]:
    """Pick the groups to show, by lower bound, so that no small one leads by chance."""
    return sorted(membership.groups, key=lambda one: -one.tpr.low if one.tpr else 1)[:_MOST_GROUPS]


def roc_plot(membership: Membership) -> Markup:
    """Plot each attack's ROC curve on log scales, where the few surest guesses can be seen."""
    if not membership.attacks:
        return Markup()
    least = min(max(1 / membership.non_members, 1e-4), 0.005)
    with html.figure(4.7, 3.9) as figure:
        axes: Any = figure.subplots()
        baseline = membership.baseline if membership.evidence == "holdout" else None
        for at, result in enumerate(filter(None, (*membership.attacks, baseline))):
            style = {"color": html.MUTED} if result is baseline else {"linestyle": _LINES[at % len(_LINES)]}
            rates, found = zip(*((max(x, least / 2), max(y, least / 2)) for x, y in result.roc), strict=True)
            axes.step(rates, found, where="post", label=result.attack, linewidth=1.4, **style)
        axes.plot([least, 1], [least, 1], color=html.MUTED, linewidth=0.8, linestyle=":")
        axes.axvline(FALSE_POSITIVES, color=html.MUTED, linewidth=0.6)
        axes.set(xscale="log", yscale="log", xlim=(least, 1), ylim=(least, 1.1))
        axes.set(xlabel="non-members wrongly named", ylabel="members found")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
            axis.set_minor_formatter("")
        axes.grid()
        html.legend(figure)
        return html.svg(figure, "Each membership attack's ROC curve")
