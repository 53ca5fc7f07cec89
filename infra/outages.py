"""Telling an outage of the network or the storage from an error that would only come again."""

import errno
import re
import socket

TRANSIENT_ERRNOS = {
    *(errno.ENETDOWN, errno.ENETUNREACH, errno.ENETRESET, errno.EHOSTDOWN, errno.EHOSTUNREACH),
    *(errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ENOLCK),  # of a network file system
    *(errno.EAGAIN, errno.EBUSY),
}
# Arrow gives S3's errors no number. It adds the HTTP status to those that have no name.
TRANSIENT_S3_ERROR = re.compile(
    r"AWS Error (NETWORK_CONNECTION|REQUEST_TIMEOUT|SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE"
    r"|INTERNAL_FAILURE|UNKNOWN \(HTTP status (408|429|5\d\d)\))"
)


def is_outage(error: object) -> bool:
    """Return whether an error is a transient network or storage fault, which a retry may pass."""
    if isinstance(error, ConnectionError | TimeoutError | socket.gaierror):
        return True
    if not isinstance(error, OSError):
        return False
    return error.errno in TRANSIENT_ERRNOS or bool(TRANSIENT_S3_ERROR.search(str(error)))
