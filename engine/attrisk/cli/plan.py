"""`attrisk plan`."""

from attrisk.cli.options import JsonOption, SpecArgument


def command(spec: SpecArgument, json: JsonOption = False) -> None:
    """Check a spec, and estimate its queries, time and disk."""
    from attrisk.jobs.forecasting import forecast_audit
    from attrisk.report.progress import Progress
    from attrisk.spec.loading import load_spec

    forecast = forecast_audit(load_spec(spec), Progress())
    print(forecast.model_dump_json(indent=2) if json else forecast)
