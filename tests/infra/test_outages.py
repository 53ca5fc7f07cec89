"""Which errors make Prefect try a stage again."""

import errno
import socket
from types import SimpleNamespace

import pytest

from attnflow.pipelines.runner.runner import as_task
from attnflow.pipelines.stages.train import train

S3 = "When reading key 'a' in bucket 'b': AWS Error {} during GetObject operation: "


def is_tried_again(error):
    task = as_task(train, print)
    return task.retry_condition_fn(task, None, SimpleNamespace(data=error))


@pytest.mark.parametrize(
    "error",
    [
        FileNotFoundError(errno.ENOENT, "No such file or directory", "words.txt"),
        FileNotFoundError("words.txt"),
        *(OSError(number, "") for number in (errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG)),
        *(OSError(number, "") for number in (errno.EPERM, errno.EINVAL, errno.ELOOP)),
        *(OSError(number, "") for number in (errno.ENOSPC, errno.EACCES, errno.EFBIG)),
        OSError("libcudnn.so.9: cannot open shared object file"),
        OSError("Not a gzipped file"),
        OSError(S3.format("ACCESS_DENIED")),
        OSError(S3.format("SIGNATURE_DOES_NOT_MATCH")),
        OSError(S3.format("UNKNOWN (HTTP status 400)")),
        KeyError("a bug"),
    ],
    ids=repr,
)
def test_an_error_that_would_come_again_is_not_retried(error):
    assert not is_tried_again(error)


@pytest.mark.parametrize(
    "error",
    [
        ConnectionResetError(),
        TimeoutError(),
        socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution"),
        *(OSError(number, "") for number in (errno.ESTALE, errno.EIO, errno.EHOSTUNREACH)),
        OSError(S3.format("NETWORK_CONNECTION")),
        OSError(S3.format("SLOW_DOWN")),
        OSError(S3.format("UNKNOWN (HTTP status 502)")),
    ],
    ids=repr,
)
def test_an_outage_is_retried(error):
    assert is_tried_again(error)
