"""What Spark has and can do."""

from onerow.backends.capabilities import Capabilities

CAPABILITIES = Capabilities(
    views=True,
    locks=False,  # a versioned format fails one of two concurrent writers
    foreign_keys=False,
    unique_indexes=False,
    row_policies=False,  # a table with a row filter is refused before any write
    triggers=False,
    inheritance=False,
    table_grants=False,
    owner_rights_views=False,
    table_identity=True,
)
