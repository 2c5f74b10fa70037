"""What Snowflake has and can do."""

from onerow.backends.capabilities import Capabilities

CAPABILITIES = Capabilities(
    views=True,
    locks=True,
    foreign_keys=True,
    unique_indexes=False,
    row_policies=True,
    triggers=False,
    inheritance=False,
    table_grants=True,
    owner_rights_views=False,  # policies apply to whoever queries a view
    table_identity=True,
)
