"""What PostgreSQL can do."""

from onerow.backends.capabilities import Capabilities

CAPABILITIES = Capabilities(views=True)
