"""The Ray instance that tests share, since starting one takes seconds."""

import pytest


@pytest.fixture(scope="session")
def shared_ray():
    """An embedded Ray with two CPUs. While it is up, `open_executor("ray")` uses it."""
    from attrisk.runtime.embedded import embedded_ray

    with embedded_ray(2):
        yield
