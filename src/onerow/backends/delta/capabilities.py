"""What Delta can do."""

from onerow.backends.capabilities import Capabilities

CAPABILITIES = Capabilities()
