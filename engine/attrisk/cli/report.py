"""`attrisk report`."""

from typing import Annotated

import typer

from attrisk.cli.options import JsonOption


def command(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A finished run's folder.")],
    json: JsonOption = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a summary for a pull request.")] = False,
) -> None:
    """Draw a finished run's report again."""
    from attrisk.jobs.result import load, write_reports

    result = load(folder)
    write_reports(result)
    print(result.summary.model_dump_json(indent=2) if json else result.to_markdown() if markdown else result)
