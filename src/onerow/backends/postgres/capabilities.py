"""What PostgreSQL has and can do."""

from onerow.backends.capabilities import Capabilities

CAPABILITIES = Capabilities(
    views=True,
    unique_indexes=True,
    locks=True,
    foreign_keys=True,
    row_policies=True,
    triggers=True,
    inheritance=True,
    table_grants=True,
    owner_rights_views=True,
    table_identity=True,
)
