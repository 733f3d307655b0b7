"""Every value in the format-1 database survives the migrations, whatever its column is named then.

This also covers the columns that no page or command shows.
"""

import json
import sqlite3
from contextlib import closing, suppress

import pytest

from tests.formats.restored_site import FULL_BACKUP, extract_archive, restore_full_backup

# Django rebuilds these from the models.
DERIVED_TABLES = {"auth_permission", "django_content_type", "django_migrations", "sqlite_sequence"}
# A migration may rewrite the values of these format-1 columns, one to one.
RECODED_COLUMNS = {
    "django_session.session_data",
    "inventory_event.kind",
    "inventory_neighbour.role",
    "inventory_sighting.outcome",
}

# The primary keys of the rows in which a migration deliberately changes a format-1 column.
CHANGED_ROWS = {
    "inventory_device.revision": range(2, 12),  # a counter that makes the poller reload
    "inventory_fact.until": [111],  # the status of a removed device's port ends at the removal
    "inventory_port.status": [22],  # the same port
    "paths_peerhour.capacity_bps": [1, 2],  # now a dated list, which `paths show` checks
}


def read_tables(data_directory):
    """Returns {table: {column: {primary key: value}}}."""
    tables = {}
    with closing(sqlite3.connect(data_directory / "peakhold.sqlite3")) as database:
        names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        for (table,) in names:
            if table not in DERIVED_TABLES:
                columns = database.execute("SELECT name, pk FROM pragma_table_info(?)", [table])
                columns = dict(columns.fetchall())
                primary_key = max(columns, key=columns.get)
                tables[table] = {
                    column: {
                        key: _normalize_value(value)
                        for key, value in database.execute(
                            f'SELECT "{primary_key}", "{column}" FROM "{table}"'
                        )
                    }
                    for column in columns
                }
    return tables


def _normalize_value(value):
    """PostgreSQL reorders the keys of JSON."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError):
            return json.dumps(json.loads(value), sort_keys=True)
    return value


def is_column_preserved(old_values, new_values, *, is_recoded):
    if not old_values.keys() <= new_values.keys():
        return False
    pairs = {(value, new_values[key]) for key, value in old_values.items()}
    if is_recoded:
        return len(pairs) == len({old for old, _ in pairs}) == len({new for _, new in pairs})
    return all(old == new for old, new in pairs)


def find_lost_columns(table, old_columns, new_columns):
    """Each new column accounts for at most one old column."""
    candidates, lost_columns = dict(new_columns), []
    for column in sorted(old_columns, key=lambda name: f"{table}.{name}" in RECODED_COLUMNS):
        is_recoded = f"{table}.{column}" in RECODED_COLUMNS
        changed_rows = CHANGED_ROWS.get(f"{table}.{column}", ())
        old_values = {k: v for k, v in old_columns[column].items() if k not in changed_rows}
        if not old_values:
            continue
        matches = [
            name
            for name, values in candidates.items()
            if is_column_preserved(old_values, values, is_recoded=is_recoded)
        ]
        if matches:
            del candidates[column if column in matches else matches[0]]
        else:
            lost_columns.append(f"{table}.{column}")
    return lost_columns


@pytest.fixture(scope="module")
def upgraded_tables(tmp_path_factory):
    """Read from a new backup, which holds SQLite whichever database the site uses."""
    with restore_full_backup(tmp_path_factory) as site:
        site.run_json("backup upgraded.tar.zst")
    backup = site.directory / "upgraded.tar.zst"
    return read_tables(extract_archive(backup, site.directory / "upgraded"))


def test_migrations_format_1_database_loses_no_value(upgraded_tables, tmp_path):
    lost_columns = []
    for table, old_columns in read_tables(extract_archive(FULL_BACKUP, tmp_path)).items():
        candidates = [table] if table in upgraded_tables else upgraded_tables
        lost_columns += min(
            (find_lost_columns(table, old_columns, upgraded_tables[name]) for name in candidates),
            key=len,
        )
    assert not lost_columns, lost_columns


def test_migrations_tables_in_storage_doc_keep_their_names(upgraded_tables):
    models = ("device", "port", "sensor", "binding", "fact", "episode", "credentialset")
    assert {f"inventory_{model}" for model in models} <= upgraded_tables.keys()
    encrypted_columns = {
        ("inventory_credentialset", "sealed"),
        ("inventory_device", "sealed_credentials"),
    }
    assert all(column in upgraded_tables[table] for table, column in encrypted_columns)
