"""A process is known for what it is, whatever happens to the clock or the host's name."""

import os
import socket
import subprocess
import sys

import psutil
import pytest

from attnflow.infra.processes import Process


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a boot id")
def test_a_step_of_the_clock_and_a_new_host_name_change_nothing(monkeypatch):
    me, boot = Process.current(), psutil.boot_time()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        gone = Process.of(child.pid)
    monkeypatch.setattr(psutil._pslinux, "boot_time", lambda: boot + 3600)
    monkeypatch.setattr(socket, "gethostname", lambda: "renamed")
    assert me.alive() and gone.is_here and not gone.alive()
    assert not me._replace(kernel="an earlier boot", host="renamed").alive()
    assert not me._replace(kernel="another machine's").is_here


def test_a_process_that_an_earlier_release_recorded_is_still_known():
    stored = socket.gethostname(), os.getpid(), psutil.Process().create_time()
    assert Process(*stored).alive() and not Process(*stored)._replace(started=1.0).alive()
