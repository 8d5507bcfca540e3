import pytest

from tests.support.runtime import start_runtime


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/tapcast.db"


@pytest.fixture
def runtime(url, request):
    """An indirect parameter gives its limits."""
    with start_runtime(url, **getattr(request, "param", {})) as runtime:
        yield runtime
