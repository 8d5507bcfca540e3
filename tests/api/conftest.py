import itertools

import pytest

from tests.support.api import FIXED_SPEC, make_lab_result, make_reading
from tests.support.server import start_server

_numbers = itertools.count()


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with start_server(f"sqlite:///{tmp_path_factory.mktemp('api')}/tapcast.db") as running:
        yield running
        assert "Traceback" not in running.log


@pytest.fixture(scope="module")
def server(shared_server):
    """One real server with no token. A sensor left on it would take other files' gateway tags."""
    yield shared_server
    for sensor in shared_server.http.get("/v1/sensors").json()["sensors"]:
        shared_server.http.delete(f"/v1/sensors/{sensor['name']}").raise_for_status()


@pytest.fixture
def http(server):
    return server.http


@pytest.fixture
def create(http):
    """A factory that creates a sensor, deleted after the test, and returns its path."""
    paths = []

    def make(**changes):
        paths.append(f"/v1/sensors/s{next(_numbers)}")
        response = http.put(paths[-1], json=FIXED_SPEC | changes)
        assert response.status_code == 201, response.text
        return paths[-1]

    yield make
    for path in paths:
        http.delete(path)


@pytest.fixture
def trained_path(http, create):
    """The path of a sensor that has received rows 0 to 29 live, each with its lab result."""
    path = create()
    for row in range(30):
        http.post(f"{path}/readings", json=make_reading(row))
        http.post(f"{path}/lab-results", json=make_lab_result(row))
    return path
