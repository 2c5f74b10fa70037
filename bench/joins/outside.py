"""python -m bench.joins.outside DATABASE FOLDER: scan each .sql file under a folder as a query on that database."""

import sys
from collections import Counter
from pathlib import Path

import onerow


def main(database: str, folder: str) -> None:
    outcomes: Counter[str] = Counter()
    for path in sorted(Path(folder).rglob("*.sql")):
        try:
            result = onerow.scan(database, query=path.read_text(encoding="utf-8"))
        except onerow.OnerowError as error:
            outcome, detail = "refused", str(error)
        else:
            joins = [finding.evidence for finding in result.findings if finding.cause == "join_fan_out"]
            detail = result.not_followed or " ".join(joins) or ", ".join(finding.cause for finding in result.findings)
            outcome = "not followed" if result.not_followed else "join finding" if joins else "followed"
            outcome = "no join" if outcome == "followed" and not result.joins else outcome
        outcomes[outcome] += 1
        if detail:
            print(f"{path.stem}: {outcome}: {detail}")
    print(dict(outcomes))


main(*sys.argv[1:])
