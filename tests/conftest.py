import pytest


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
