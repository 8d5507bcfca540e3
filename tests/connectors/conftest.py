import pytest

from tapcast.client import Client
from tests.support.plant import OpcUaServer, Postgres
from tests.support.server import start_server


@pytest.fixture(scope="session")
def opcua(tmp_path_factory):
    with OpcUaServer(tmp_path_factory.mktemp("opcua")) as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    with start_server(f"sqlite:///{tmp_path_factory.mktemp('service')}/tapcast.db") as server:
        yield server


@pytest.fixture(scope="session")
def client(service):
    with Client(service.url) as client:
        yield client
