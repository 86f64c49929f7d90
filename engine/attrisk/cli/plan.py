"""`attrisk plan`."""

from typing import Annotated

import typer

from attrisk.cli.options import SpecArgument


def command(
    spec: SpecArgument,
    json: Annotated[bool, typer.Option("--json", help="Print the plan as JSON.")] = False,
) -> None:
    """Check a spec, and estimate its queries, time and disk."""
    from attrisk.jobs.forecasting import forecast_audit
    from attrisk.report.progress import Progress
    from attrisk.spec.loading import load_spec

    forecast = forecast_audit(load_spec(spec), Progress())
    print(forecast.model_dump_json(indent=2) if json else forecast)
