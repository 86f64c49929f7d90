"""Look for training records inside each model."""

from collections.abc import Sequence

from attrisk.analyses.analysis import Analysis, Output
from attrisk.formats.summary import StoredInModel
from attrisk.models.stored_records import records_in
from attrisk.policy.doubts import doubt
from attrisk.policy.gate import Evidence
from attrisk.queries.completion import Logs
from attrisk.store.units import RunContext


class ModelFileSearch(Analysis):
    """Finds the parts of a model that keep training records, or leaves that describe very few."""

    async def run(self, run: RunContext, logs: Logs) -> Output:
        stored = [
            StoredInModel(model=name, **vars(found))
            for name, target in self.audit.targets.items()
            for found in records_in(target.model.adapter)
        ]
        evidence = file_evidence(stored, tests_membership=bool(self.audit.spec.membership))
        return Output(evidence, lambda rulings: {"stored_in_models": stored})


def file_evidence(stored: Sequence[StoredInModel], *, tests_membership: bool) -> list[Evidence]:
    """Make a condition of what each model's file holds. A membership test says more than small leaves do."""
    holders = {one.model for one in stored if one.kind == "records"}
    return [
        Evidence(
            "file",
            model,
            "its training records",
            doubts=[doubt("stores-records" if model in holders else "small-leaves", names=[model])],
            asks_model=False,
        )
        for model in dict.fromkeys(one.model for one in stored)
        if model in holders or not tests_membership
    ]
