"""Finds the passwords in URLs, including URLs that are mistyped."""

import re

# Matches :// and its usual slips, among them the :/ that is left when a URL is treated as a path.
SCHEME = r"(?:[A-Za-z0-9][A-Za-z0-9](?:[:;][/\\]+|//)|://)"
# A user's name may hold an @, unless a port or a table follows, which shows that it was the user and the host.
USER = r"(?:[^:/@]{0,256}|[^:/]{0,256}(?!:\d+[/?:]|::))"
SECRET_PARAMETER = r"(?i:[?&; ]\w*(?:password|pwd|passcode|token|secret|key)\w*=)"


def without_passwords(message: str) -> str:
    """Any text, with no password in the URLs that it quotes."""
    # To the last @, since a password that should have been escaped may hold one.
    message = re.sub(rf"({SCHEME}{USER}):(?!//|\s)\S*@", r"\1@", message)
    return re.sub(rf"((?:(?=[?&]){SECRET_PARAMETER}|(?i:[; ](?:password|pwd)=)))(?:(?!::)[^&;\s])+", r"\1***", message)


def is_url_with_password(text: str) -> bool:
    return bool(re.search(SCHEME, text)) and without_passwords(text) != text
