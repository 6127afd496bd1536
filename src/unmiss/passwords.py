"""Keep the passwords of connection URIs out of all output."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
lazy from urllib.parse import quote, unquote_to_bytes

# Users paste passwords without percent-encoding, so these patterns accept delimiters inside them. The user's password
# extends to the last @ before a path with a query, and a parameter's value extends to the next parameter.
_USER_INFO = re.compile(r"://(?P<user>[^:/?]*):(?P<password>(?:(?!/[^/@]*\?\w+=).)*)@", re.DOTALL)
_PARAMETER = re.compile(r"(?P<key>[?&]\w*(?:password|secret)=)(?P<password>(?:[^&]|&(?!\w+=))*)", re.IGNORECASE)
_URI_ARGUMENT = re.compile(r"(?P<option>--[\w-]+=|-\w)?(?P<uri>[A-Za-z][\w+.:-]*://.*)", re.DOTALL)

_original_uris: ContextVar[dict[str, str]] = ContextVar("original_uris")  # by masked URI


def mask_password(uri: str) -> str:
    """Return `uri` with *** in place of each password."""
    return _USER_INFO.sub(r"://\g<user>:***@", _PARAMETER.sub(r"\g<key>***", uri), count=1)


def get_connection_uri(uri: str) -> str:
    """Return the URI to pass to a driver: unmasked, and with percent-encoded credentials.

    A driver would split an unencoded password at a delimiter, and quote the remainder in its error message.
    """
    uri = _PARAMETER.sub(lambda match: match["key"] + _encode(match["password"]), _original_uris.get({}).get(uri, uri))
    return _USER_INFO.sub(lambda match: f"://{_encode(match['user'])}:{_encode(match['password'])}@", uri, count=1)


def _encode(text: str) -> str:
    return quote(unquote_to_bytes(text.encode(errors="surrogateescape")), safe="")


@contextmanager
def mask_arguments(arguments: Sequence[str]) -> Iterator[list[str]]:
    """Yield command-line `arguments` without passwords. Within the block, only `get_connection_uri` restores them."""
    masked_arguments, original_uris = [], {}
    for argument in arguments:
        if match := _URI_ARGUMENT.fullmatch(argument):
            masked_uri = mask_password(match["uri"])
            original_uris[masked_uri] = match["uri"]
            argument = (match["option"] or "") + masked_uri
        masked_arguments.append(argument)
    with _original_uris.set(original_uris):
        yield masked_arguments
