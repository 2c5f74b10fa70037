"""Measures `scan` on public tables from repositories that its weights were not fitted on, and prints Markdown tables.

python -m bench.accuracy FOLDER, where FOLDER holds the tables and their manifest.json
"""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench.accuracy.plant import CAUSES, CLEAN_FORMS, NAMINGS, Case, cases_of
from bench.accuracy.score import Score, score
from bench.accuracy.tables import public_tables

Scored = list[tuple[Case, Score]]
Column = tuple[Callable[[Case], bool], Callable[[Case, Score], bool]]  # the cases that count, and the hits

CLEAN: dict[str, Column] = {
    "A fix removes a real row": (lambda case: True, lambda case, found: found.verdict == "duplicates"),
    "Key right": (lambda case: bool(case.table.keys), lambda case, found: found.key_is_right),
    "Any finding": (lambda case: bool(case.table.keys), lambda case, found: bool(found.causes)),
}
DIRTY: dict[str, Column] = {
    "A fix removes a real row": (lambda case: True, lambda case, found: found.loses_rows),
    "Called clean": (lambda case: True, lambda case, found: found.verdict == "clean"),
    "Stamped: the fix is exact": (lambda case: case.is_stamped, lambda case, found: found.restores),
    "Stamped: the fix or an answer is": (
        lambda case: case.is_stamped,
        lambda case, found: found.restores or found.an_answer_restores,
    ),
}


def print_table(title: str, columns: dict[str, Column], groups: dict[str, Scored]) -> None:
    print(f"\n| {title} | Scans | {' | '.join(columns)} |\n{'|---' * (len(columns) + 2)}|")
    for name, scored in groups.items():
        flags = [[counts(*pair) for pair in scored if among(pair[0])] for among, counts in columns.values()]
        shares = (f"{sum(hits) / len(hits):.1%}" if hits else "" for hits in flags)
        if scored:
            print(f"| {name} | {len(scored):,} | {' | '.join(shares)} |")


def report(scored: Scored) -> None:
    def having(cases: Scored, **wanted: str) -> Scored:
        return [pair for pair in cases if all(getattr(pair[0], name) == value for name, value in wanted.items())]

    clean, dirty = ([pair for pair in scored if pair[0].is_clean == wanted] for wanted in (True, False))
    namings = [
        {f"{name.capitalize()} names": having(cases, naming=name) for name in NAMINGS} for cases in (clean, dirty)
    ]
    del namings[0]["Familiar names"]
    forms = {form.capitalize(): having(clean, cause=form, naming="familiar") for form in CLEAN_FORMS}
    print_table("No duplicates", CLEAN, forms | namings[0] | {"**All**": clean})
    causes = {f"`{cause}`": having(dirty, cause=cause) for cause in CAUSES}
    print_table("Planted", DIRTY, causes | namings[1] | {"**All**": dirty})


def main(folder: str) -> None:
    tables = list(public_tables(Path(folder), held_out=True))
    cases = [case for table in tables for case in cases_of(table)]
    print(f"{len(tables)} tables from {len({table.source for table in tables})} repositories")
    with ProcessPoolExecutor() as pool:
        report(list(zip(cases, pool.map(score, cases, chunksize=8), strict=True)))


if __name__ == "__main__":
    main(*sys.argv[1:])
