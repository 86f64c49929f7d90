"""Check that the holdout is of other people than the training split. Shared ones hide memorisation."""

from attrisk.data.people import Copies, PersonKey, shared_people
from attrisk.data.table import Table
from attrisk.targets.diagnostics import Diagnostics
from attrisk.targets.target import Target

_BY_PERSON = "Split the table by person and retrain, or remove `data.person` if that column names no people."
_REFUSED, _DOUBTED = 0.5, 0.1  # shares of the holdout that are copies


def check_overlap(target: Target, table: Table, person: PersonKey | None) -> Diagnostics:
    """Refuse a holdout that shares people or is mostly copies. The doubts are about the holdout alone."""
    diagnostics = Diagnostics(target.model.spec.waive)
    if person and (share := shared_people(table, person)):
        problem = (
            f"{max(share, 0.001):.1%} of the holdout's people are in the training split too, by their "
            f"{person.names[0]!r}. That hides memorisation."
        )
        diagnostics.refuse("overlap", problem, _BY_PERSON)
    elif share := Copies.of(table, [*target.inputs, target.label]).copied_share:
        amount = {"0%": "some", "100%": "100%"}.get(f"{share:.0%}", f"{share:.0%} or more")
        problem = (
            f"The holdout overlaps the training split: {amount} of its records are copies, "
            "beyond what chance explains. That hides memorisation."
        )
        if share >= _REFUSED:
            diagnostics.refuse("overlap", problem, "Give records that the model never saw, or no holdout.")
        else:
            diagnostics.warn(problem)
    if share >= _DOUBTED:
        diagnostics.doubts += diagnostics.warnings
    return diagnostics
