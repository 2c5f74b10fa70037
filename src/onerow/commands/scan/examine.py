"""Infers the key from a sample, then verifies it with one query over all rows."""

from dataclasses import replace
from typing import cast

from onerow.commands.scan.case import Case
from onerow.commands.scan.copies import Copies
from onerow.commands.scan.fixes import Options, identity_options
from onerow.commands.scan.tally import Tally, tally_of
from onerow.core.errors import InputError
from onerow.io.sources import Source
from onerow.profiling import sample as sampling
from onerow.profiling.fields import Field
from onerow.profiling.infer import assumed, conflicts, corrected, first_model
from onerow.profiling.model import Model, blank_rows
from onerow.profiling.names import Hint
from onerow.profiling.sample import Row
from onerow.profiling.traits import RANDOM_IDS, Trait
from onerow.rules.classify import Rule
from onerow.rules.identity import EACH_FILE, IdentityOptions, Order


class Examination:
    """`given` holds what the user said of the key, the order and the batches."""

    def __init__(self, source: Source, given: IdentityOptions, *, charts: bool) -> None:
        self.source, self.given, self.charts = source, given, charts
        self.key = source.schema.pick(given.get("key"), "--key")
        corrected(first_model(source, self.key), self._counterexamples)

    def _counterexamples(self, inferred: Model) -> list[Row]:
        """Count all rows under a model, and fetch rows of any kind that its sample lacks."""
        unstable = self._unstable_parts(inferred)
        model = self._as_given(assumed(inferred, self.key) if self.key and not unstable else inferred)
        if model.event_time and self._is_no_event_time(model.event_time, unstable):
            model = replace(model, event_time=None)
        model, self.identity, rule = self._rule(model)
        self.source.session.step("Counting")
        tally = tally_of(model, rule, charts=self.charts)
        self.case = Case(model, tally, unstable)
        return [] if model.sample.whole else self._unforeseen(model, rule, tally)

    def _is_no_event_time(self, time: Field, unstable: tuple[Field, ...]) -> bool:
        """The user has said that the time orders versions or loads, or has keyed records by their login time."""
        return bool(self.given.keys() & {"order_by", "batch_col"}) or (time in unstable and time.hint is Hint.LOGIN)

    def _unforeseen(self, model: Model, rule: Rule, tally: Tally) -> list[Row]:
        if tally.rows(lambda entry: entry.blank) and not blank_rows(model.key).any():
            return sampling.fetch(self.source, rule.identity.is_blank(), 100)
        if tally.rows(lambda entry: entry.is_copy) and not Copies(model).count:
            return conflicts(model, copies=True)
        versioned = model.multivalued or any(field in model.contents for field in model.order)
        if not (versioned or self.key) and tally.rows(lambda e: e.follows and e.together and not e.same):
            return conflicts(model)
        return []

    def _unstable_parts(self, inferred: Model) -> tuple[Field, ...]:
        given = inferred.sample.of(self.key)
        extra = tuple(field for field in given if field not in inferred.key)
        passing = (*inferred.order, *inferred.load_metadata)
        if not (inferred.key and all(field in passing or field.trait is Trait.TIME for field in extra)):
            return ()
        if any(field.trait is Trait.DAY and not (field.is_named_load or field.is_named_update) for field in extra):
            return ()  # whoever puts a plain date in the key means one row a day
        return extra if not inferred.weak and inferred.groups < Model(inferred.sample, given).groups else ()

    def _as_given(self, model: Model) -> Model:
        sample, schema = model.sample, self.source.schema
        if batch_col := self.given.get("batch_col"):
            files = [field for field in sample.fields if field.column is None]
            fields = files if batch_col.startswith(":") else sample.of([schema.find(batch_col, "--batch-col")])
            batch = None if batch_col.startswith(":") and batch_col != EACH_FILE else next(iter(fields), None)
            sortable = batch and model.key and batch.trait not in RANDOM_IDS
            model = replace(model, batch=batch, order=model.order or tuple(fields[:1] if sortable else ()))
        if "order_by" in self.given:
            named = Order.of(self.source, self.given).names
            model = replace(model, order=tuple(f for name in named for f in sample.fields if f.name == name))
            model = replace(model, weak=model.weak and not self.key)  # nothing is left to guess
        return model

    def _rule(self, model: Model) -> tuple[Model, Options, Rule]:
        identity = identity_options(model)
        if "order_by" in self.given:
            identity["order_by"] = self.source.schema.split(self.given["order_by"])
        try:
            return model, identity, Rule.of(self.source, cast(IdentityOptions, identity))
        except InputError as error:
            if not model.order or "order_by" in self.given:
                raise
            # The user did not choose this order, so a fault in it should not cost them the report.
            self.source.session.warn(str(error))
            return self._rule(replace(model, order=(), weak=True))
