"""python -m bench.joins [--seeds N] [--first SEED]"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import duckdb

import onerow
from bench.joins.cases import FAULTS, SOUND, generate
from bench.joins.score import marks


def main() -> None:
    parser = argparse.ArgumentParser(description="Score scan's join findings on generated queries.")
    parser.add_argument("--seeds", type=int, default=20, help="cases of each kind")
    parser.add_argument("--first", type=int, default=2000, help="the first seed")
    arguments = parser.parse_args()
    for title, kinds in (("With a fault", FAULTS), ("Sound", SOUND)):
        passed: Counter[str] = Counter()
        for kind in kinds:
            for seed in range(arguments.first, arguments.first + arguments.seeds):
                case = generate(kind, seed)
                with tempfile.TemporaryDirectory() as folder, duckdb.connect(Path(folder) / "wh.duckdb") as connection:
                    connection.execute(";".join(case.statements()))
                    result = onerow.scan("report", connection=connection)
                    scored = marks(case, result, lambda query: connection.execute(query).fetchall())
                passed.update({mark: int(holds) for mark, holds in scored.items()})
                if missed := [mark for mark, holds in scored.items() if not holds]:
                    causes = [finding.cause for finding in result.findings]
                    print(f"  {case.kind} {seed}: not {', '.join(missed)} ({result.not_followed or causes})")
        print(f"{title}, of {len(kinds) * arguments.seeds}:", ", ".join(f"{mark} {n}" for mark, n in passed.items()))


main()
