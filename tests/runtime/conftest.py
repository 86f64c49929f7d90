import pytest

from tests.runtime.audits import Audit, Driver


@pytest.fixture
def audit(tmp_path):
    """An audit that has not run. No unit stays held after the test."""
    made = Audit(tmp_path)
    yield made
    made.release()


@pytest.fixture
def start(tmp_path):
    """Starts the `attrisk` command. What still runs after the test is killed."""
    drivers = []

    def start(*arguments, **options):
        drivers.append(Driver(tmp_path / f"driver-{len(drivers)}.log", *arguments, **options))
        return drivers[-1]

    yield start
    for driver in drivers:
        driver.process.kill()


@pytest.fixture(scope="package")
def reference(tmp_path_factory):
    """The run folder of the same audit, run in process with no fault."""
    folder = tmp_path_factory.mktemp("reference")
    driver = Driver(folder / "log", "run", Audit(folder).spec, "--out", folder / "run", "--executor", "local")
    assert driver.wait() == 0, driver.output
    return folder / "run"
