"""The floats that engines most often get wrong. An engine that cannot store them puts ordinary ones here."""

NAN, INF = float("nan"), float("inf")
