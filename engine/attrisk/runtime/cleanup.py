"""Clean up after an embedded Ray whose driver was killed. It is a script: `cleanup.py FOLDER`.

Its input is the raylet's process id, and ends when the driver does. After a clean end it is killed first.
"""

import contextlib
import shutil
import sys
import time

import psutil  # type: ignore[import-untyped]  # the copy inside Ray

GRACE_SECONDS = 3.0  # in which Ray ends its other processes, which would write to the folder again


def clean_up(folder: str) -> None:
    """Wait for the driver to end, then end Ray's agents and remove its folder."""
    # Once the raylet is gone, its agents would go on trying to report that for a minute.
    agents = []
    for line in sys.stdin:
        with contextlib.suppress(psutil.Error):
            agents += psutil.Process(int(line)).children()
    for agent in agents:
        with contextlib.suppress(psutil.Error):
            agent.kill()  # psutil makes sure that the id has not passed to another process
    time.sleep(GRACE_SECONDS)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    clean_up(sys.argv[1])
