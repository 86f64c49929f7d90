"""Run one audit in a process of its own.

A model that crashes or exhausts the memory then takes no other audit with it, and no audit is served a
module that an earlier one imported.
"""

import os
import subprocess
import sys
from collections import deque

from attrisk.errors import ExitStatus, InputError, RunError
from attrisk.locations import Location
from attrisk.report.progress import Progress
from attrisk.runtime.executor import Execution

WEBHOOK_VARIABLE = "ATTRISK_WEBHOOK"
GRACE_SECONDS = 20

_ERROR_MARK = "attrisk: "
_FINISHED = (ExitStatus.DONE, ExitStatus.BREACHED, ExitStatus.UNDECIDED)


def audit_in_subprocess(spec: str, out: Location, execution: Execution, progress: Progress) -> None:
    """`attrisk run`, with its progress passed on and its error raised here."""
    options = {"out": out, "executor": execution.executor, "workers": execution.workers}
    given = [
        f"--{name}={value}" for name, value in (options | {"address": execution.address}).items() if value
    ]
    last_lines: deque[str] = deque(maxlen=20)
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "attrisk", "run", *given, "--", spec],
        env={name: value for name, value in os.environ.items() if name != WEBHOOK_VARIABLE},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
        process_group=0,  # or Ctrl-C would reach it twice, the second time while it cleans up
    ) as process:
        assert process.stderr is not None
        try:
            for line in process.stderr:
                last_lines.append(line.rstrip())
                progress.say(f"  {last_lines[-1]}")
            process.wait()
        except BaseException:
            _stop(process)
            raise
    if process.returncode not in _FINISHED:
        raise _error(process.returncode, list(last_lines))


def _stop(process: "subprocess.Popen[str]") -> None:
    process.terminate()
    try:
        process.communicate(timeout=GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        pass
    finally:
        process.kill()
        process.wait()


def _error(status: int, lines: list[str]) -> InputError | RunError:
    """Only attrisk's own message is kept, since whatever a model printed may hold records."""
    marked = [place for place, line in enumerate(lines) if line.startswith(_ERROR_MARK)]
    if status > 0 and marked:
        message = " ".join(lines[marked[-1] : marked[-1] + 2]).removeprefix(_ERROR_MARK)
        return InputError(message) if status == ExitStatus.BAD_INPUT else RunError(message)
    ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    return RunError(f"The audit's process {ending}. A model may have crashed, or used up the memory.")
