import json
from datetime import timedelta

from tests.features.tables import borrower, borrowers, borrowers_with, hour


def test_explain_says_which_write_won_which_lost_and_why(memory, clock):
    for income, event_hour in [(1, -9), (2, 0), (3, 0), (4, -5), (5, 4)]:
        memory.put(borrowers, borrower("ada", income, event_hour))
        clock.advance(hours=1)
    explanation = memory.explain(borrowers, "ada", as_of=hour(3))
    assert explanation.row == memory.get(borrowers, "ada", as_of=hour(3))
    assert [(change.values["income"], change.outcome) for change in explanation.changes] == [
        (5, "not_yet_available"),
        (3, "won"),
        (2, "arrived_earlier"),
        (4, "late"),
        (1, "older"),
    ]
    assert str(explanation).splitlines()[:4] == [
        'borrowers, key "ada", at 2024-01-01T03:00:00Z: found',
        "  row of 2024-01-01T04:00:00Z, commit 5, did not count: not available until 2024-01-01T04:00:00Z",
        "    name='ada', updated_at=2024-01-01T04:00:00Z, income=5, note=None",
        "  row of 2024-01-01T00:00:00Z, commit 3, won: the greatest event time of what was available",
    ]
    assert json.loads(json.dumps(explanation.to_json()))["row"]["updated_at"] == "2024-01-01T00:00:00Z"


def test_explain_says_when_a_row_expires(memory):
    table = borrowers_with(ttl=timedelta(hours=2))
    memory.put(table, borrower("ada", 1, -3))
    assert "expired at 2023-12-31T23:00:00Z" in str(memory.explain(table, "ada"))
    earlier = str(memory.explain(table, "ada", as_of=hour(-2)))
    assert "found; it expires at 2023-12-31T23:00:00Z" in earlier
    assert "Reconstructed: the table was first written at 2024-01-01T00:00:00Z" in earlier


def test_explain_tells_a_delete_from_a_key_that_is_unknown_or_not_yet_known(memory):
    memory.delete(borrowers, "ada")
    memory.put(borrowers, borrower("ada", 1, 0))
    deleted = memory.explain(borrowers, "ada")
    assert (deleted.status, [change.outcome for change in deleted.changes]) == (
        "deleted",
        ["won", "tied_with_delete"],
    )
    assert deleted.to_json()["row"] is None
    assert "it has no history" in str(memory.explain(borrowers, "bo"))
    assert "no change was available yet" in str(memory.explain(borrowers, "ada", as_of=hour(-1)))
    assert "with hindsight" in str(memory.explain(borrowers, "ada", hindsight=True))


def test_a_long_history_is_explained_by_the_changes_nearest_the_winner(memory):
    memory.ingest(borrowers, [borrower("ada", n, -n) for n in range(100)])
    explanation = memory.explain(borrowers, "ada", as_of=hour(-49.5))
    assert [change.values["income"] for change in explanation.changes] == list(range(45, 56))
    assert str(explanation).endswith("and 89 other changes, which history() lists")


def test_history_lists_every_change_in_commit_order(store, clock):
    first = store.ingest(borrowers, [borrower("ada", 1, -1), borrower("bo", 2, -1)]).commit
    clock.advance(hours=1)
    late = store.put(borrowers, borrower("ada", 3, -5)).commit
    deleted = store.delete(borrowers, "ada").commit
    history = store.history(borrowers, "ada")
    assert history.columns == ["name", "updated_at", "income", "note", "_commit", "_committed_at", "_deleted"]
    assert history.rows() == [
        ("ada", hour(-1), 1, None, first, hour(0), False),
        ("ada", hour(-5), 3, None, late, hour(1), False),
        ("ada", hour(1), None, None, deleted, hour(1), True),
    ]
