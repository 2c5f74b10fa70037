"""The report of `keys`."""

from collections.abc import Iterator

from onerow.commands.keys.command import KeysResult
from onerow.core.errors import counted


def lines(result: KeysResult) -> Iterator[str]:
    if result.keys:
        yield f"{result.source}: {counted(len(result.keys), 'key')}, checked on all rows, the likeliest first."
    else:
        yield f"{result.source}: no key found. onerow scan says whether rows repeat, and why."
    for rank, (key, note) in enumerate(zip(result.keys, result.notes, strict=True), 1):
        yield f"{rank:>3}. {', '.join(key)}" + (f"  ({note})" if note else "")
        if rank == 1 and result.order_by:
            yield f"     The newest row is the last by {', '.join(result.order_by)}."
    if result.not_searched:
        yield result.not_searched
