"""What a Delta table has and can do."""

from onerow.backends.capabilities import Capabilities

CAPABILITIES = Capabilities(
    locks=False,
    foreign_keys=False,
    unique_indexes=False,
    row_policies=False,
    triggers=False,
    inheritance=False,
    table_grants=False,
    table_identity=True,
)
