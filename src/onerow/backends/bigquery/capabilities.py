"""What BigQuery has and can do."""

from onerow.backends.capabilities import Capabilities

CAPABILITIES = Capabilities(
    views=True,
    locks=False,  # BigQuery cancels one of two transactions that collide
    foreign_keys=False,  # never enforced, and not listed on the table that they refer to
    unique_indexes=False,
    row_policies=True,
    triggers=False,
    inheritance=False,
    table_grants=False,  # a new table has its dataset's readers; see `require_private_copies`
    owner_rights_views=False,  # unless an administrator authorizes the view
    table_identity=True,
)
