"""An empty database for one test, on a PostgreSQL server that many tests share."""

import contextlib
import secrets

import psycopg


@contextlib.contextmanager
def fresh_schema(server_url):
    schema = f"test_{secrets.token_hex(8)}"
    _run(server_url, f"CREATE SCHEMA {schema}")
    settings = f"options=-csearch_path%3D{schema}&application_name={schema}"
    try:
        yield f"{server_url}{'&' if '?' in server_url else '?'}{settings}"
    finally:
        # A test need not close its agents, and their connections must not pile up.
        _run(server_url, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = '{schema}'")
        _run(server_url, f"DROP SCHEMA {schema} CASCADE")


def _run(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(sql)
