"""What Redshift has and can do."""

from onerow.backends.capabilities import Capabilities

CAPABILITIES = Capabilities(
    views=True,
    locks=False,  # LOCK would also stop readers; Redshift aborts one of two writers that collide
    foreign_keys=True,
    unique_indexes=False,
    row_policies=True,
    triggers=False,
    inheritance=False,
    table_grants=True,
    owner_rights_views=False,  # policies apply to whoever queries a view
    table_identity=True,
)
