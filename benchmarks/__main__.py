"""Run the benchmarks and print each figure beside its target."""

import argparse
import importlib
import pkgutil
import sys

import benchmarks
from benchmarks.support import Figure, Skipped


def line(figure: Figure) -> str:
    verdict = "" if figure.target is None else f"{figure.target}: {'met' if figure.met else 'MISSED'}"
    value = f"{figure.value:,.0f}" if 1000 <= abs(figure.value) < 1e12 else f"{figure.value:.3g}"
    return f"  {figure.name:<72} {value:>12} {figure.unit:<10} {verdict}".rstrip()


def main() -> int:
    modules = (module.name for module in pkgutil.iter_modules(benchmarks.__path__) if not module.ispkg)
    known = [name for name in modules if name != "support" and not name.startswith("_")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)}; default: all")
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the inputs; targets hold for 1")
    arguments = parser.parse_args()
    if strange := set(arguments.names) - set(known):
        parser.error(f"no benchmark {min(strange)!r}; choose from {', '.join(known)}")
    if arguments.scale <= 0:
        parser.error("--scale must be above 0")

    missed = 0
    for name in arguments.names or known:
        print(name, flush=True)
        try:
            for figure in importlib.import_module(f"benchmarks.{name}").measure(arguments.scale):
                print(line(figure), flush=True)
                missed += not figure.met
        except Skipped as reason:
            print(f"  skipped: {reason}", flush=True)
    return 1 if missed and arguments.scale >= 1 else 0


if __name__ == "__main__":
    sys.exit(main())
