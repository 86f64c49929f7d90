"""`attrisk init`."""

from typing import Annotated

import typer


def command(
    data: Annotated[str, typer.Argument(metavar="DATA", help="The table that the model was trained on.")],
    model: Annotated[str, typer.Option(metavar="M", help="A model file or folder, module:function, or URL.")],
    holdout: Annotated[
        str | None, typer.Option(metavar="FILE", help="Records that the model never saw.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="What the model predicts.  [default: detected]")
    ] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The workbook's sheet.")] = None,
    trust_pickle: Annotated[
        bool, typer.Option("--trust-pickle", help="Load a pickle or joblib file, which can run any code.")
    ] = False,
    out: Annotated[str, typer.Option(metavar="SPEC", help="The spec to write.")] = "audit.yaml",
    force: Annotated[bool, typer.Option("--force", help="Replace the spec if it exists.")] = False,
) -> None:
    """Write a first spec from your table and model."""
    import shlex

    from attrisk.jobs.init.drafting import Request, write_spec
    from attrisk.report.progress import Progress
    from attrisk.report.text import printable

    draft = write_spec(Request(data, model, holdout, label, sheet, trust_pickle), out, force=force)
    for note in draft.notes:
        for line in note.splitlines():
            Progress().say(line)
    sensitive = ", ".join(entry.column for entry in draft.sensitive)
    print(printable(f"Wrote {out}. Label: {draft.label}. Sensitive: {sensitive}."))
    print(printable(f"Check those guesses, then: attrisk run {shlex.quote(out)} --out audit"))
