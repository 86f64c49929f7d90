"""Run the examples of a page in order, as its reader would, and compare what they print with the page.

An example is a fenced block below `<!-- tested -->`, or `<!-- tested: status 3 -->` if its last command ends
with that status. A YAML example is saved under the name in its first line. If the next block is `text`, it is
the example's output. There, `...` stands for anything, and numbers need only be close.
"""

import re
import shlex
import subprocess
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tests.support import status_of

BLOCK = re.compile(r"^(<!-- tested(?:: status (\d))? -->\n)?```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NUMBER = r"-?\d+(?:,\d{3})*(?:\.\d+)?%?"


@dataclass(frozen=True)
class Example:
    language: str
    code: str
    status: int
    output: str | None


def examples_of(page):
    blocks = [*BLOCK.findall(page.read_text()), ("", "", "", "")]
    return [
        Example(language, code, int(status or 0), after[3] if after[2] == "text" else None)
        for (mark, status, language, code), after in pairwise(blocks)
        if mark
    ]


def run(example, names):
    """Run an example in the current folder. Python examples share their `names`."""
    if example.language == "python":
        exec(compile(example.code, "example", "exec"), names)
    elif example.language == "yaml":
        Path(example.code.split()[1]).write_text(example.code)
    else:
        lines = example.code.replace("\\\n", " ").splitlines()
        statuses = [_status(line) for line in lines]
        assert statuses == [0] * (len(lines) - 1) + [example.status], example.code


def _status(line):
    program, *arguments = shlex.split(line, comments=True)
    if program == "attrisk":  # in this process, which saves seconds of imports
        return status_of(*arguments)
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True, check=False)
    print(done.stdout, end="")
    return done.returncode


def shows(printed, wanted):
    """Tell whether some output reads as the page says. Spaces and the rules of tables do not count."""
    printed, at = _tidied(printed), 0
    for passage in map(_tidied, wanted.split("...")):
        pattern = f"({NUMBER})".join(map(re.escape, re.split(NUMBER, passage)))
        numbers = re.findall(NUMBER, passage)
        found = (
            one
            for one in re.compile(pattern).finditer(printed, at)
            if all(map(_close, one.groups(), numbers))
        )
        if (match := next(found, None)) is None:
            return False
        at = match.end()
    return True


def _tidied(text):
    return " ".join(re.sub(r"-{3,}", "", text).split())


def _close(found, wanted):
    """Allow for other versions of the libraries: 0.03 in a share or an MCC, a tenth of a larger number."""
    one, other = (
        float(text.strip("%").replace(",", "")) / (100 if "%" in text else 1) for text in (found, wanted)
    )
    return abs(one - other) <= (0.0301 if abs(other) <= 1 else 0.1 * abs(other))
