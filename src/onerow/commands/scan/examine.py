"""Infers an explanation from a sample, then verifies it with one query over all rows."""

from typing import cast

from onerow.commands.scan.case import Case, Options
from onerow.commands.scan.safety import fix_is_safe
from onerow.commands.scan.tally import tally_of
from onerow.core.errors import InputError
from onerow.io.sources import Source
from onerow.profiling import sample as sampling
from onerow.profiling.declared import Declared
from onerow.profiling.explanation import Explanation, blank_rows, names
from onerow.profiling.infer import Inference, conflicts, corrected, first_inference
from onerow.profiling.names import Hint, hint_of
from onerow.profiling.reading import reading_of
from onerow.profiling.sample import Row
from onerow.rules.classify import Rule, RuleOptions
from onerow.rules.identity import ALL_FILES, NORMALIZATIONS, IdentityOptions


class Examination:
    """`given` holds what the user said of the key, the order and the batches."""

    def __init__(self, source: Source, given: IdentityOptions, *, charts: bool) -> None:
        self.source, self.given, self.charts = source, given, charts
        self._declared = Declared.of(source, given)
        _, holds = corrected(first_inference(source, self._declared), self._counterexamples)
        is_clean = not self.case.tally.rows(lambda entry: entry.follows)
        is_sure = holds and self.reading.is_sure and self.case.duplicates
        known = {"is_declared": bool(self.reading.basis), "order_is_given": "order_by" in given}
        is_fixable = is_sure and fix_is_safe(self.case, **known)
        self.verdict = "clean" if is_clean else "duplicates" if is_fixable else "unsure"

    def count(self, explanation: Explanation) -> Case:
        """What `dedupe` would do to all the rows under an explanation."""
        options = _rule_options(explanation)
        if "order_by" in self.given and not explanation.within:
            options["order_by"] = self.source.schema.split(self.given["order_by"])
        try:
            rule = Rule.of(self.source, cast(RuleOptions, options))
        except InputError as error:
            if "order_by" not in options or "order_by" in self.given:
                raise
            # The user did not choose this order, so a fault in it should not cost them the report.
            self.source.session.warn(str(error))
            options = {name: value for name, value in options.items() if name not in ("order_by", "within", "keep")}
            rule = Rule.of(self.source, cast(RuleOptions, options))
        self.source.session.step("Counting")
        return Case(explanation, options, rule, tally_of(explanation, rule, charts=self.charts))

    def _counterexamples(self, inference: Inference) -> list[Row]:
        """Count all rows, and fetch rows of any kind that the sample lacks."""
        self.reading = reading_of(inference, self._declared)
        self.case = case = self.count(best := self.reading.best)
        case.unstable, rows = self.reading.unstable, case.tally.rows
        if best.sample.whole:
            return []
        if rows(lambda entry: entry.blank) and not blank_rows(best.key).any():
            return sampling.fetch(self.source, case.rule.identity.is_blank(), 100)
        lacks_repeats = rows(lambda entry: entry.follows) and best.is_unique
        if lacks_repeats or (rows(lambda entry: entry.is_copy) and not case.copies.count):
            return conflicts(best, copies=True)
        is_contradicted = rows(lambda entry: entry.follows and entry.together and not entry.same)
        return conflicts(best) if is_contradicted and not best.within else []


def _rule_options(explanation: Explanation) -> Options:
    """How `dedupe` should tell the rows apart."""
    key, order = explanation.key, explanation.order
    options: Options = {"key": names(key), "order_by": names(order)}
    if explanation.within:
        options |= {"within": f"{explanation.within}s", "keep": "first"}
        if any(field.blank.any() and hint_of(field.name) is not Hint.ID for field in key):
            options["blank_keys"] = "merge"  # an empty note, not an unknown customer
    if explanation.real_repeats:
        stamp = explanation.stamp
        options["batch_col"] = stamp.name if stamp and stamp.day_codes is None else ALL_FILES
    if not (key and order) or blank_rows(key).any():
        options["ignore"] = [name for name in names(explanation.load_metadata) if name != options.get("batch_col")]
    if explanation.loose:
        composes = explanation.sample.source.engine.dialect.composes
        options["normalize"] = sorted(how for how in NORMALIZATIONS if composes or how != "unicode")
    return {option: value for option, value in options.items() if value}
