"""The program that `audit_process` starts. It imports little until its supervisor has forked."""

import json
import os
import sys

from attrisk.core.errors import ExitStatus, explained
from attrisk.core.streams import silenced
from attrisk.runtime.supervisor import end_with, stoppable, supervised


def serve(request: str) -> None:
    """Run one audit, and write how it ended to the file that the scan has passed."""
    spec, out, execution, descriptor, scan = json.loads(request)
    status, message = ExitStatus.DONE, ""
    end_with(scan)
    try:
        with supervised(), stoppable(), silenced(for_good=True):
            from attrisk.core.locations import Location
            from attrisk.core.progress import Progress
            from attrisk.pipeline.run import run_audit
            from attrisk.runtime.executor import Execution
            from attrisk.spec.loading import load_spec

            run_audit(load_spec(spec), Location(out), Execution(**execution), Progress())
    except Exception as error:
        shown = explained(error)
        status, message = shown.exit_status, " ".join(str(shown).splitlines())
    os.write(descriptor, json.dumps([status, message]).encode())


if __name__ == "__main__":
    serve(sys.argv[1])
