"""`dedupe --in-place` and `undo` on tables, against the reference model."""

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import onerow
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.trees import call, sql
from tests.behaviour.test_dedupe_tables import KINDS, TYPES
from tests.model import dedupe as model
from tests.support.compare import bag
from tests.support.dedupe_cases import counts, expected_counts, typed_case


def agrees_with_the_model(db, seeds):
    for seed in seeds:
        table, options = typed_case(seed, KINDS)
        rows, name = table.to_pylist(), db.fresh()
        target = db.create(name, {field.name: TYPES[str(field.type)] for field in table.schema}, rows)
        expected = model.dedupe(rows, ordered=False, **options)
        if expected.ties and "order_by" not in options:
            with pytest.raises(onerow.InputError, match="nothing says which to keep"):
                onerow.dedupe(target, in_place=True, **options)
        else:
            assert counts(onerow.dedupe(target, in_place=True, **options)) == expected_counts(expected), seed
            assert bag(db.rows(name)) == bag(expected.kept), seed
            if expected.removed:
                assert onerow.undo(target).restored == len(expected.removed)
        assert bag(db.rows(name)) == bag(rows), seed


@pytest.mark.smoke
def test_any_rule_on_any_types(db):
    agrees_with_the_model(db, range(settings().max_examples // 2))


def test_an_engine_without_row_ids(duck, monkeypatch):
    monkeypatch.setattr(Dialect, "row_id", lambda *_: [])
    agrees_with_the_model(duck, range(100, 100 + settings().max_examples // 3))


def test_equal_hashes_do_not_make_duplicates(duck, monkeypatch):
    monkeypatch.setattr(Dialect, "hashed", lambda _, values: sql("$hash % 2", hash=call("hash", *values)))
    agrees_with_the_model(duck, range(200, 205))


COLUMNS = {"k": "text", "n": "integer", "v": "text"}
ROWS = st.lists(
    st.fixed_dictionaries(
        {
            "k": st.sampled_from(["a", "A", "b", " ", None]),
            "n": st.sampled_from([1, 2, None]),
            "v": st.sampled_from(["x", "y", None]),
        }
    ).map(lambda row: {name: row[name] for name in COLUMNS}),
    min_size=2,
    max_size=8,
)
RULES = st.sampled_from(
    [{}, {"key": ["k"], "order_by": ["n"]}, {"key": ["k"], "order_by": ["n"], "keep": "first", "normalize": ["case"]}]
)


def test_any_sequence_of_writes_cleanings_and_undos(db):
    class Table(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.name, self.rows, self.undoable = db.fresh(), [], []
            self.target = db.create(self.name, COLUMNS)

        @rule(rows=ROWS, options=RULES)
        def write_and_clean_twice(self, rows, options):
            for row in rows + rows[:1]:
                db.sql(f"INSERT INTO {self.name} VALUES ({', '.join([db.slot] * 3)})", list(row.values()))
            expected = model.dedupe(self.rows + rows + rows[:1], ordered=False, **options)
            result = onerow.dedupe(self.target, in_place=True, **options)
            assert counts(result) == expected_counts(expected)
            again = onerow.dedupe(self.target, in_place=True, **options)
            assert (again.removed, again.run) == (0, None)
            self.rows = expected.kept
            self.undoable.append((result.run, expected.removed))

        @precondition(lambda self: self.undoable)
        @rule()
        def undo_twice(self):
            run, removed = self.undoable.pop()
            assert onerow.undo(self.target, run).restored == len(removed)
            assert onerow.undo(self.target, run).already_undone
            self.rows = self.rows + removed

        @precondition(lambda self: len(self.undoable) > 1)
        @rule()
        def undo_out_of_turn(self):
            with pytest.raises(onerow.InputError, match="Undo that first"):
                onerow.undo(self.target, self.undoable[0][0])

        @invariant()
        def holds_the_models_rows(self):
            assert bag(db.rows(self.name)) == bag(self.rows)

    run_state_machine_as_test(
        Table,
        settings=settings(
            max_examples=settings().max_examples // 8 or 1, stateful_step_count=5, phases=[Phase.generate]
        ),
    )
