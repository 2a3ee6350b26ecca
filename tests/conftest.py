import gc

import pytest


def pytest_addoption(parser):
    parser.addoption("--console-on-postgres", action="store_true", help="run the tests of the console on PostgreSQL")


def pytest_configure():
    gc.set_threshold(20_000)  # As the daemon does. Python's default spends a sixth of the tests' CPU time on searches.


def pytest_collection_finish():
    gc.freeze()  # What the imports made stays to the end.


@pytest.fixture(scope="session")
def postgres():
    from tests.postgres_server import PostgresServer, find_programs

    if not find_programs():
        pytest.skip("There is no PostgreSQL server. scripts/postgres installs one.")
    with PostgresServer() as server:
        yield server


@pytest.fixture
def database(postgres):
    """The URL of an empty one."""
    return postgres.new_database()


@pytest.fixture(scope="module")
def moto():
    """An `Aws` that leads to moto, on loopback."""
    from tests.aws.cloud import moto_server

    with moto_server() as aws:
        yield aws
