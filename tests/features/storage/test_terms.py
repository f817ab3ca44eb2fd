"""A term tells a commit from another that was given the same number after a restore."""

from datetime import timedelta
from itertools import count

from colonnade import FeatureStore
from colonnade.features.storage.catalog import Catalog
from tests.features.tables import borrower, borrowers, borrowers_with

INCOMES = count()


def put(store, table=borrowers):
    commit = store.put(table, borrower("ada", next(INCOMES), 0)).commit
    return Catalog(store.engine).stored("borrowers").state().term, commit


def last_commits(store, *terms):
    stored = Catalog(store.engine).stored("borrowers")
    return stored.last_commits(stored.state(), terms)


def test_writers_that_take_turns_each_keep_one_term(on_file, clock):
    with FeatureStore(on_file.location, clock=clock) as other:
        commits = [put(store) for store in (on_file, on_file, other, on_file, other)]
    last = dict(commits)
    assert len(last) == 2
    assert last_commits(on_file, *last, "00000000") == last


def test_a_writer_whose_commit_was_lost_never_uses_its_term_again(memory):
    term, kept = put(memory)
    stored = Catalog(memory.engine).stored("borrowers")
    backed_up = stored.state()
    put(memory)
    stored.save(backed_up)
    new_term, commit = put(memory)
    assert last_commits(memory, term) == {term: kept, new_term: commit}
    assert new_term != term


def test_retention_forgets_the_terms_that_it_has_outlived(on_file, clock):
    table = borrowers_with(retention=timedelta(days=1))
    with FeatureStore(on_file.location, clock=clock) as other:
        outlived, _ = put(other, table)
        at_cutoff = put(on_file, table)
    clock.advance(2 * 86_400)
    with FeatureStore(on_file.location, clock=clock) as other:
        newest = put(other, table)
    assert on_file.compact().dropped_changes == 1
    assert last_commits(on_file, outlived, at_cutoff[0]) == dict([at_cutoff, newest])
