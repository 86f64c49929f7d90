"""Search an audit's table for proxies, and add the columns that it flags to what is attacked."""

from dataclasses import replace

from attrisk.analyses.analysis import Analysis, Output
from attrisk.analyses.audit import Audit
from attrisk.core.errors import InputError
from attrisk.core.progress import Progress
from attrisk.data.column import match
from attrisk.data.secret_building import build_secret, plain_entry
from attrisk.queries.completion import Logs
from attrisk.store.run_folder import PROXIES
from attrisk.store.units import RunContext


class ProxySearch(Analysis):
    """Its result decides what the other analyses plan, so the search runs while the audit is resolved."""

    @staticmethod
    def resolve(audit: Audit, progress: Progress) -> Audit:
        if not audit.private:
            return audit
        from attrisk.analyses.proxies.search import search

        spec, table, options = audit.spec, audit.table, audit.spec.proxies
        if excluded := [
            name for name in audit.aside if not match(name, [*audit.private, *options.overrides])
        ]:
            options = options.model_copy(update={"exclude": (*options.exclude, *excluded)})
        proxies = search(table, audit.private, options, table.executor, progress.stage, spec.seed)

        taken = {name for target in audit.targets.values() for name in target.inputs}
        taken -= {audit.label, *(column for secret in audit.secrets for column in secret.columns)}
        flagged, warnings = [], list(audit.warnings)
        for name in dict.fromkeys([*audit.private, *proxies.flagged] if options.attack else []):
            try:
                flagged += [build_secret(plain_entry(table, name), table)] if name in taken else []
            except InputError as error:
                warnings.append(f"The flagged column {name!r} was not attacked: {error}")
        return replace(audit, proxies=proxies, flagged=tuple(flagged), warnings=tuple(warnings))

    async def run(self, run: RunContext, logs: Logs) -> Output:
        found = self.audit.proxies
        return Output(files={PROXIES: found.model_dump_json(indent=1).encode()} if found else {})
