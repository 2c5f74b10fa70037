"""What a backend can do, as data. Each default is the cautious answer, so what a backend omits is refused."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    views: bool = False
    constraints_lag: bool = False  # keys and new indexes still see the rows that the open transaction changed
