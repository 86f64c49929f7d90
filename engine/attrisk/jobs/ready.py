"""The ready specs: the checkout's `jobs/` folder, which a wheel carries inside the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def ready_spec(name: str) -> Path:
    """The path of a file or folder such as `demo.yaml`."""
    packaged = _PACKAGE / "ready"
    return (packaged if packaged.is_dir() else _PACKAGE.parent.parent / "jobs") / name
