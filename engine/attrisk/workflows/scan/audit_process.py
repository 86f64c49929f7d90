"""Run one audit in a process of its own.

A model that crashes or exhausts the memory then takes no other audit with it, and no audit is served a
module that an earlier one imported. That process runs this module, which imports little before its
supervisor has forked.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict
from typing import TYPE_CHECKING

from attrisk.core.errors import ExitStatus, InputError, RunError, explained
from attrisk.core.progress import Progress
from attrisk.core.streams import silenced
from attrisk.runtime.supervisor import end_with, stoppable, supervised

if TYPE_CHECKING:
    from attrisk.core.locations import Location
    from attrisk.runtime.executor import Execution

WEBHOOK_VARIABLE = "ATTRISK_WEBHOOK"
GRACE_SECONDS = 20


def audit_in_subprocess(spec: str, out: "Location", execution: "Execution", progress: Progress) -> None:
    """Audit a spec file in a child process. Its progress is passed on, and its error is raised here."""
    from attrisk.core.locations import STORES
    from attrisk.models.mlflow.registry import HELD

    held = HELD.get().versions, HELD.get().paths
    with tempfile.TemporaryFile() as outcome:
        request = json.dumps(
            [spec, out.uri, asdict(execution), held, [*STORES], outcome.fileno(), os.getpid()]
        )
        with subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, request],
            env={name: value for name, value in os.environ.items() if name != WEBHOOK_VARIABLE},
            pass_fds=[outcome.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            process_group=0,  # or Ctrl-C would reach it twice, the second time while it cleans up
        ) as process:
            try:
                for line in process.stderr or ():
                    progress.say(f"  {line.rstrip()}")
                status = process.wait()
            except BaseException:
                _stop(process)
                raise
        outcome.seek(0)
        written = outcome.read()
    if not written:
        ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        raise RunError(f"The audit's process {ending}. A model may have crashed, or used up the memory.")
    status, message = json.loads(written)
    if status != ExitStatus.DONE:
        raise (InputError if status == ExitStatus.BAD_INPUT else RunError)(message)


def _stop(process: "subprocess.Popen[str]") -> None:
    process.terminate()
    try:
        process.communicate(timeout=GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        pass
    finally:
        process.kill()
        process.wait()


def serve(request: str) -> None:
    """Run one audit, and write how it ended to the file that the scan has passed."""
    spec, out, execution, held, stores, descriptor, scan = json.loads(request)
    status, message = ExitStatus.DONE, ""
    end_with(scan)
    try:
        with supervised(), stoppable(), silenced(for_good=True):
            from attrisk.core.locations import Location, know_stores
            from attrisk.models.mlflow.registry import HELD, Held
            from attrisk.pipeline.run import run_audit
            from attrisk.runtime.executor import Execution
            from attrisk.spec.loading import load_spec

            HELD.set(Held(*held))
            know_stores(stores)
            run_audit(load_spec(spec), Location(out), Execution(**execution), Progress())
    except Exception as error:
        shown = explained(error)
        status, message = shown.exit_status, " ".join(str(shown).splitlines())
    os.write(descriptor, json.dumps([status, message]).encode())


if __name__ == "__main__":
    serve(sys.argv[1])
