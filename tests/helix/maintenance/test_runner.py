"""The cost of the usual write, in which no maintenance task is due."""

from stores import generate_api_key


def test_remember_takes_at_most_ten_transactions(store):
    store.remember("the first write loads the caches")
    store.recall("caches")
    transactions = []

    def record_statement(cursor, statement, bindings):
        # A statement outside any transaction is either a BEGIN or an implicit transaction.
        if not cursor.connection.in_transaction:
            transactions.append(statement)
        return True

    for database in (store._storage.log.db, store._storage.index.db):
        database.connection.exec_trace = record_statement
    store.remember(f"Maria Lopez rotated {generate_api_key()} yesterday", scope="project:shop")
    assert transactions.count("BEGIN IMMEDIATE") == 3
    assert len(transactions) <= 10
    assert store._storage.index.vectors.count_pending_chunks() == 0
