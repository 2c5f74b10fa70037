"""Which keys an erasure covers: those asked for, and the other keys that the same rows have had."""

from collections.abc import Sequence

from onerow.backends.plan import Plan
from onerow.backends.state import SETTINGS
from onerow.commands.erase.copies import Copy
from onerow.commands.erase.request import EraseOptions, columns_in
from onerow.io.conditions import condition
from onerow.io.sources import Source, open_source
from onerow.io.tables import table_source
from onerow.io.types.conversion import converted_exactly
from onerow.ranking.evidence import sample_keys
from onerow.rules.identity import Identity, IdentityOptions
from onerow.rules.relations import anti_join, is_null, negated, over, select, semi_join, where, with_columns
from onerow.rules.timeline import ARRIVAL, DELETE, OPERATION, POSITION_PREFIX, PUT, Matcher
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, all_of, any_of, cast, column, sorted_by, sql, union_all


def same_key(identity: Identity) -> Expr:
    return Matcher(identity, blanks=False).joins("t", "b")


class Request:
    def __init__(self, plan: Plan, options: EraseOptions) -> None:
        self._plan, self._source = plan, table_source(plan.target)
        source, target = self._source, plan.target
        self._where = condition(source, options["where"], "--where") if "where" in options else None
        self._given = open_source(options["keys"], target.session) if self._where is None else None
        named = self._given.schema.names if self._given else [col.name for col in columns_in(all_of([self._where]))]
        remembered = plan.state.get(SETTINGS).get("options", {})
        sameness: IdentityOptions = {"key": options.get("key") or target.database.primary_key(target.name) or named}
        if remembered.get("key"):
            sameness = {"key": remembered["key"], "normalize": remembered.get("normalize", ())}
            sameness["blank_values"] = remembered.get("blank_values", ())
        self.identity = Identity.of(source, sameness)
        self._match_by = source.schema.pick(options.get("key"), "--key") or self.identity.key

    def find(self, copies: Sequence[Copy]) -> tuple[Expr, Expr]:
        """The keys, and the matching rows whose key is blank."""
        plan, identity = self._plan, self.identity
        given = plan.materialize(self._as_stored(self._given), "given") if self._given else None
        matches = plan.materialize(where(union_all([self._matches(copy, given) for copy in copies])), "matches")
        asked = [matches, given] if given and set(self._match_by) == set(identity.key) else [matches]
        keys = self._distinct(*asked)
        keys = self._with_merged_keys(self._with_changed_keys(keys, copies), copies)
        return keys, where(matches, identity.is_blank())

    def _matches(self, copy: Copy, given: Expr | None) -> Expr:
        if given:
            is_key = set(self._match_by) == set(self.identity.key)
            identity = self.identity if is_key else Identity(self.identity.dialect, self._match_by, ())
            return semi_join(
                copy.aligned(copy.table.name), where(given, negated(identity.is_blank())), same_key(identity)
            )
        # Where a copy leaves a value out, its NULL must not meet the condition.
        has_values = all_of(negated(is_null(copy.value(col.name))) for col in columns_in(all_of([self._where])))
        return where(copy.aligned(copy.table.name, any_of([copy.is_whole, has_values])), self._where)

    def _as_stored(self, given: Source) -> Expr:
        """The rows of --keys, on the target's engine and in its types."""
        values, engine = {}, self._plan.engine
        for col in self._match_by:
            theirs = given.schema.find(col.name, "--keys (name its columns with --key)")
            common = engine.dialect.common(col)
            is_alike = common is None or common == given.dialect.common(theirs)
            values[col.name] = (
                theirs.ref if is_alike else converted_exactly(given, theirs, str(common)).value or theirs.ref
            )
        rows = given.session.moved(select(values, given.rows()), given.engine, engine)
        return select(
            {col.name: cast(col.ref, engine.dialect.without_limits(col.native)) for col in self._match_by}, rows
        )

    def _distinct(self, *many: Expr) -> Expr:
        """One row for each key that is not blank."""
        identity, refs = self.identity, [part.ref for part in self.identity.key]
        rows = union_all([select(refs, rows, negated(identity.is_blank())) for rows in many])
        numbered = with_columns(rows, {"_onerow_n": over("row_number()", identity.key_parts(), identity.key_parts())})
        return self._plan.materialize(select(refs, numbered, sql("_onerow_n = 1")), "keys")

    def _with_merged_keys(self, keys: Expr, copies: Sequence[Copy]) -> Expr:
        """With the keys of the rows that an in-place run dropped as duplicates of theirs."""
        stored, found = semi_join(self._plan.target.name, keys, same_key(self.identity)), list[Expr]()
        for copy in reversed(copies):
            if copy.run and copy.step.get("step") == "delete":
                if "key" not in copy.step or not set(copy.step["key"]) <= set(copy.schema.names):
                    self._source.session.warn(
                        f"Run {copy.run['run']} dropped rows by another rule than one key, so {copy.table.name.name} "
                        "may hold the same person under other keys. `onerow runs --purge` deletes it."
                    )
                    continue
                sameness: IdentityOptions = {"key": copy.step["key"], "normalize": copy.step["normalize"]}
                identity = Identity.of(self._source, sameness | {"blank_values": copy.step["blank_values"]})
                survivors = where(union_all([stored, *found]), negated(identity.is_blank()))
                found.append(semi_join(copy.aligned(copy.table.name), survivors, same_key(identity)))
        return self._distinct(keys, *found) if found else keys

    def _with_changed_keys(self, keys: Expr, copies: Sequence[Copy]) -> Expr:
        """With the keys that a change log gave the same rows earlier or later, unless other rows had those too."""
        if not self._plan.state.get(SETTINGS).get("facts", {}).get("moved"):
            return keys
        engine, same = self._plan.engine, same_key(self.identity)
        halves, is_other_half = self._key_changes([copy for copy in copies if OPERATION in copy.table.schema.names])
        while True:
            linked = anti_join(semi_join(halves, semi_join(halves, keys, same), is_other_half), keys, same)
            if not engine.count(own := where(linked, sql("NOT _onerow_reused"))):
                break
            keys = self._distinct(keys, own)
        if engine.count(linked):
            shared = sample_keys(self._source, self.identity, linked, sql("TRUE"))
            self._source.session.warn(
                f"A key change links these rows to {shared}, which another row has had too. That key is left alone: "
                "check it, and erase it as well if it is the same person's."
            )
        return keys

    def _key_changes(self, stores: Sequence[Copy]) -> tuple[Expr, Expr]:
        """The deletes and the puts that key changes may consist of, and whether `t` and `b` make up one."""
        dialect, key = self.identity.dialect, self.identity.key
        positions: list[Column] = [col for col in stores[0].table.schema if col.name.startswith(POSITION_PREFIX)]

        def events(copy: Copy) -> Expr:
            values = {part.name: copy.value(part.name) for part in key} | {OPERATION: column(OPERATION)}
            for col in positions:  # an older backup may lack one
                values[col.name] = cast(col.ref if col.name in copy.table.schema.names else 0, col.native)
            is_keyed = sql("$operation IN ($put, $delete)", operation=column(OPERATION), put=PUT, delete=DELETE)
            is_half = sql(
                "$arrival < 0 OR $operation = $delete",
                arrival=column(ARRIVAL),
                operation=column(OPERATION),
                delete=DELETE,
            )
            return select(values | {"_onerow_half": is_half}, copy.table.name, is_keyed)

        distinct = sql("SELECT DISTINCT * FROM $events AS e", events=union_all([*map(events, stores)]))
        places, parts = [dialect.comparable(col.ref, col) for col in positions], self.identity.key_parts()
        before, after = (
            over("rank()", parts, [sorted_by(place, descending=back) for place in places]) for back in (False, True)
        )
        template = "CASE WHEN $operation = $put THEN $before ELSE $after END > 1"
        marks = {
            "_onerow_reused": sql(template, operation=column(OPERATION), put=PUT, before=before, after=after),
            "_onerow_halves": over("count(CASE WHEN _onerow_half THEN 1 END)", places),
        }
        halves = where(with_columns(distinct, marks), sql("_onerow_half AND _onerow_halves = 2"))
        differ = sql("$t <> $b", t=column(OPERATION, "t"), b=column(OPERATION, "b"))
        same = same_key(Identity(dialect, tuple(positions), ()))
        return self._plan.materialize(halves, "key_changes"), all_of([same, differ])
