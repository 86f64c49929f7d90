"""`attrisk demo`: audit two models of generated people, and harden the one that has memorised them."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from attrisk.errors import InputError
from attrisk.locations import Location
from attrisk.report.progress import Progress
from attrisk.runtime.executor import Execution, Workers
from attrisk.runtime.watchdog import stall_limit
from attrisk.spec.loading import load_spec
from attrisk.spec.ready import ready_spec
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
            pool.warm_up(["attrisk.pipeline", "sklearn.ensemble", "xgboost"])
        from attrisk.pipeline import audit_inputs
        from attrisk.pipeline.load import InMemory, load_inputs
        from attrisk.workflows.demo.inputs import inputs_in
        from attrisk.workflows.harden import harden

        show("Auditing the model")
        spec = load_spec(ready_spec("demo.yaml"), str(inputs_in(folder)))
        inputs = load_inputs(spec, InMemory(), quiet, workers.for_reading)
        audited = audit_inputs(inputs, folder, workers, quiet, datetime.now(UTC), draw_report=True)
        show("Hardening it")
        return audited, harden(spec, folder / HARDENED, workers, quiet, audited=audited)
