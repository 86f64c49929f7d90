"""Scrub the original itself, which takes no recipe and no fit."""

from collections.abc import Iterable
from typing import Any

from attrisk.contents.leaves import Outcomes
from attrisk.contents.reading import contents_of
from attrisk.contents.scrubbing import Scrubbed, scrub
from attrisk.data.records import Records
from attrisk.feed.target import Target, frame_of
from attrisk.formats.hardening import Confirmation
from attrisk.formats.summary import Check, Summary
from attrisk.hardening.confirmation import why_failed
from attrisk.hardening.fitting import Binder
from attrisk.policy.gate import unmet
from attrisk.policy.remedies import columns_to_leave_out
from attrisk.runtime.executor import Executor

_PYFUNC = "An MLflow pyfunc cannot be scrubbed. Clear its folder by hand, or harden the model inside it."
_NEEDS_RECORDS = (
    "Scrubbing cannot take those records out, since its answers need them. List another kind of model under "
    "`harden.candidates`. If nobody gets the file, add `release: service` to the spec."
)


def scrubbed_original(binder: Binder, before: Summary, executor: Executor) -> Any | None:
    """Give the scrubbed model; None if that changes nothing, or cannot be enough after the audit `before`."""
    original = binder.original
    released, contents = original.model.released, contents_of(original.model.released)
    failed = unmet(check for one in before.rulings if one.model == original.name for check in one.checks)
    of_file = [one for one in failed if one.analysis == "file"]
    is_misfed = any(one.doubts for one in before.feeds if one.model == original.name)
    if binder.audit.release_of(original) == "service" or released.model is None or is_misfed:
        return None
    # Of all that scrubbing does, only forgetting rare categories changes much what queries give away.
    must_forget = len(of_file) < len(failed) and not holds_records(failed)
    if (contents.is_scrubbed and not of_file) or (
        must_forget and not any(one.forget for _, one in contents.insides)
    ):
        return None
    model, task, label, weight, feed = (
        released.model,
        original.task,
        original.label,
        original.weight,
        original.converters,
    )

    def scrubbed(records: Records) -> Scrubbed:
        outcomes = Outcomes.of(task, records, label, records.columns.get(weight or ""))
        return scrub(model, frame_of(feed, records), outcomes)

    done = binder.once_on_records(executor, f"scrubbing {original.name}", scrubbed)
    is_of_use = done.has_forgotten if must_forget else done.is_changed or left_out(binder, before)
    return done.model if is_of_use else None


def holds_records(checks: Iterable[Check]) -> bool:
    return any(one.limit == "max_stored_records" and one.outcome == "breached" for one in checks)


def left_out(binder: Binder, before: Summary) -> list[str]:
    """Name the files in the original's folder that its audit found fault with."""
    original = binder.original
    found = {one.part for one in before.stored_in_models if one.model == original.name} - {"MLmodel"}
    is_file = binder.audit.release_of(original) == "file"
    return [name for name in original.model.released.other_files if is_file and name in found]


def why_unscrubbed(original: Target, failed: Confirmation | None) -> list[str]:
    """Say why a file that passes comes back as it was, unless it had nothing to scrub."""
    if failed is None:
        return [_PYFUNC] * bool(original.model.released.model is None and original.model.released.other_files)
    return [f"It is not scrubbed, since the scrubbed model failed. {why_failed(failed)[0]}"]


def why_records_stay(original: Target) -> str:
    return _PYFUNC if original.model.released.model is None else _NEEDS_RECORDS


def still_listed(scrubbed: Summary) -> list[str]:
    """Name the columns whose rare values keep even the scrubbed file from passing."""
    return [name for one in scrubbed.rulings if one.analysis == "file" for name in columns_to_leave_out(one)]
