"""The guard of the home's servers, around a small application on a real socket."""

import os
import socket
import subprocess
import sys

import httpx
import pytest
from other_user import as_other_user, needs_other_user
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from attnflow.infra.servers import peers

APPLICATION = """
from starlette.responses import PlainTextResponse
from attnflow.infra.servers.guard import listener_of_command, serve

async def application(scope, receive, send):
    if scope["type"] == "http":
        await PlainTextResponse("private")(scope, receive, send)
    elif scope["type"] == "websocket":
        await send({"type": "websocket.accept"})
        await send({"type": "websocket.send", "text": "private"})

serve(application, listener_of_command())
"""


@pytest.fixture(scope="module")
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-Pc", APPLICATION, "--fd", str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as server:
            yield listener.getsockname()[1]
            server.kill()


def ask(port, method="GET", **headers):
    named = {name.replace("_", "-"): value.format(port=port) for name, value in headers.items()}
    url = f"http://127.0.0.1:{port}/"
    return httpx.request(method, url, headers=named, trust_env=False, timeout=60)


@pytest.mark.parametrize(
    ("method", "headers"),
    [
        ("PUT", {}),
        ("POST", {"origin": "http://127.0.0.1:{port}", "sec_fetch_site": "same-origin"}),
        ("POST", {"host": "localhost:8080", "origin": "http://localhost:8080"}),  # an SSH tunnel
        ("GET", {"sec_fetch_site": "cross-site", "sec_fetch_dest": "document"}),  # a link
    ],
)
def test_the_owner_is_answered_without_any_secret(port, method, headers):
    assert ask(port, method, **headers).text == "private"


@pytest.mark.parametrize(
    ("method", "headers"),
    [
        ("GET", {"host": "rebound.example:{port}"}),
        ("GET", {"host": "localhost.example:{port}"}),
        ("POST", {"origin": "https://example.com"}),
        ("POST", {"origin": "http://127.0.0.1:1"}),
        ("POST", {"origin": "null", "sec_fetch_dest": "document"}),
        ("GET", {"origin": "http://localhost:1"}),
        ("GET", {"sec_fetch_site": "same-site", "sec_fetch_dest": "script"}),
        ("GET", {"sec_fetch_site": "cross-site", "sec_fetch_dest": "iframe"}),
    ],
)
def test_a_foreign_page_in_the_owners_browser_is_refused(port, method, headers):
    assert ask(port, method, **headers).status_code == 403


def test_a_websocket_is_guarded_too(port):
    url = f"ws://127.0.0.1:{port}/"
    with connect(url, proxy=None, open_timeout=60) as own:
        assert own.recv() == "private"
    with pytest.raises(InvalidStatus, match="403"):
        connect(url, proxy=None, origin="http://127.0.0.1:1")


@needs_other_user
def test_another_user_is_refused_even_in_the_name_of_the_owners_connection(port):
    with socket.create_connection(("127.0.0.1", port)) as owners:
        forwarded = f"X-Forwarded-For: 127.0.0.1:{owners.getsockname()[1]}"
        answer = as_other_user("curl", "-s", "-H", forwarded, f"http://127.0.0.1:{port}/")
    assert answer.stdout == "This server answers only the user who started it."


@pytest.mark.parametrize("user_of", [peers._user_on_linux, peers._user])
def test_a_connection_is_its_users_only_until_it_is_closed(user_of):
    """Linux lists a closed socket as root's, while the server may still be reading its request."""
    if user_of is peers._user_on_linux and sys.platform != "linux":
        pytest.skip("there is no /proc")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()) as client:
            ends = client.getsockname(), listener.getsockname()
            assert user_of(*ends) == os.geteuid()
        assert user_of(*ends) is None
