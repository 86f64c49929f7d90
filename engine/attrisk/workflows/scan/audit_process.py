"""Run one audit in a process of its own.

A model that crashes or exhausts the memory then takes no other audit with it, and no audit is served a
module that an earlier one imported.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict

from attrisk.core.errors import ExitStatus, InputError, RunError
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.runtime.executor import Execution
from attrisk.workflows.scan import audit_child

WEBHOOK_VARIABLE = "ATTRISK_WEBHOOK"
GRACE_SECONDS = 20


def audit_in_subprocess(spec: str, out: Location, execution: Execution, progress: Progress) -> None:
    """Audit a spec file in a child process. Its progress is passed on, and its error is raised here."""
    with tempfile.TemporaryFile() as outcome:
        request = json.dumps([spec, out.uri, asdict(execution), outcome.fileno(), os.getpid()])
        with subprocess.Popen(
            [sys.executable, "-P", "-m", audit_child.__name__, request],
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
