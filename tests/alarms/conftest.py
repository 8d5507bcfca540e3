import pytest

from tests.support.alarm_harness import AlarmHarness, FakeClock
from tests.support.runtime import start_runtime


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/tapcast.db"


@pytest.fixture
def harness(url):
    """An alarm harness with no sensor yet."""
    clock = FakeClock()
    with start_runtime(url, clock) as runtime:
        yield AlarmHarness(runtime, clock)
