"""Tests of `Database` transactions."""

import os

import apsw
import pytest

from helix.events.store.database import Database


def test_outermost_transaction_closes_its_cursors(tmp_path):
    db = Database(tmp_path / "a.db", os.urandom(32), durable=False)
    with db.read_transaction() as connection:
        rows = connection.execute("VALUES (1), (2)")
        with db.read_transaction():
            assert next(rows) == (1,)
        assert connection.execute("SELECT 3").get == 3
    with pytest.raises(apsw.CursorClosedError):
        next(rows)
    db.close()
