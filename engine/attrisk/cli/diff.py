"""`attrisk diff`."""

from typing import Annotated

import typer

from attrisk.cli.options import JsonOption


def command(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help="The earlier run's folder.")],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The later run's folder.")],
    json: JsonOption = False,
) -> None:
    """Show what changed between two runs."""
    from attrisk.jobs.diff import diff
    from attrisk.report.diff import diff_text

    comparison = diff(before, after)
    print(comparison.model_dump_json(indent=2) if json else diff_text(comparison))
