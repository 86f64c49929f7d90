"""Models that are served over HTTP."""

from attrisk.targets.endpoints.endpoint import open_endpoint

__all__ = ["open_endpoint"]
