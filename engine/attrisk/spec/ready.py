"""Find the ready specs that come with attrisk."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def ready_spec(name: str) -> Path:
    """Find a ready spec such as `demo.yaml`: in the checkout's `jobs/`, or inside an installed wheel."""
    packaged = _PACKAGE / "ready"
    return (packaged if packaged.is_dir() else _PACKAGE.parent.parent / "jobs") / name
