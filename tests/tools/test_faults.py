"""The exceptions of real clients, raised by sockets on loopback that misbehave."""

import asyncio
import json
import smtplib
import socket
import struct
import subprocess
import threading
import urllib.error
import urllib.request
from contextlib import closing, contextmanager, suppress

import httpx
import psycopg
import pytest
import requests
from pydantic import TypeAdapter
from temporalio import activity

from surecall import OutcomeUnknown, ToolError
from surecall.tools.faults import classify

PATIENCE = 5
SHORT = 0.05
TLS = httpx.create_ssl_context()  # slow to make


@contextmanager
def peer(behave):
    """A port whose one connection is given to `behave`. With None, it refuses connections."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))

        def serve():
            with suppress(OSError), listener.accept()[0] as connection:
                behave(connection)

        if behave:
            listener.listen()
            threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]


def hang(connection):
    while connection.recv(4096):
        pass


def reset(connection):
    connection.recv(4096)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def answer(text):
    def behave(connection):
        connection.recv(4096)
        connection.sendall(text.encode())
        connection.shutdown(socket.SHUT_WR)
        hang(connection)

    return behave


def by_httpx(url, timeout):
    httpx.post(url, timeout=timeout, verify=TLS, trust_env=False).raise_for_status()


def by_async_httpx(url, timeout):
    async def post():
        async with httpx.AsyncClient(timeout=timeout, verify=TLS, trust_env=False) as client:
            (await client.post(url)).raise_for_status()

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(post())


def by_requests(url, timeout):
    with requests.Session() as session:
        session.trust_env = False
        session.post(url, timeout=timeout).raise_for_status()


def by_urllib(url, timeout):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"", timeout) as response:
            response.read()
    except urllib.error.HTTPError as error:
        error.close()
        raise


def raised(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return error
    pytest.fail("nothing was raised")


def kinds(error):
    """For a read, and for a write."""
    return classify(error, writes=False).kind, classify(error, writes=True).kind


def status(code, headers=""):
    return answer(f"HTTP/1.1 {code} No\r\nContent-Length: 0\r\n{headers}\r\n")


NOTHING_SENT = ("transient", "permanent")
IN_DOUBT = ("in_doubt", "in_doubt")
http_clients = pytest.mark.parametrize("post", [by_httpx, by_async_httpx, by_requests, by_urllib])


@http_clients
@pytest.mark.parametrize(
    ("behave", "expected"),
    [
        pytest.param(None, NOTHING_SENT, id="refused"),
        pytest.param(hang, IN_DOUBT, id="no answer"),
        pytest.param(reset, IN_DOUBT, id="reset"),
        pytest.param(answer(""), IN_DOUBT, id="closed"),
        pytest.param(answer("nonsense\r\n\r\n"), IN_DOUBT, id="garbled"),
        pytest.param(answer("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"), IN_DOUBT, id="cut"),
        pytest.param(status(404), ("permanent", "permanent"), id="404"),
        pytest.param(status(429), ("transient", "permanent"), id="429"),
        *(pytest.param(status(code), ("transient", "in_doubt"), id=str(code)) for code in (500, 503, 504, 520, 524)),
    ],
)
def test_http_faults(post, behave, expected):
    with peer(behave) as port:
        error = raised(post, f"http://127.0.0.1:{port}", SHORT if behave is hang else PATIENCE)
    assert kinds(error) == expected


@http_clients
def test_a_failed_tls_handshake_sent_nothing(post):
    with peer(reset) as port:
        assert kinds(raised(post, f"https://127.0.0.1:{port}", PATIENCE)) == NOTHING_SENT


@http_clients
def test_a_timeout_while_connecting_sent_nothing(post):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        assert kinds(raised(post, f"http://127.0.0.1:{full.getsockname()[1]}", SHORT)) == NOTHING_SENT


@http_clients
def test_retry_after_is_read(post):
    with peer(status(429, "Retry-After: 7\r\n")) as port:
        fault = classify(raised(post, f"http://127.0.0.1:{port}", PATIENCE), writes=False)
    assert (fault.kind, fault.error_type, fault.retry_after) == ("transient", "rate_limited", 7)


@http_clients
def test_a_403_with_retry_after_waits_where_the_whole_tool_may_run_again(post):
    with peer(status(403, "Retry-After: 7\r\n")) as port:
        error = raised(post, f"http://127.0.0.1:{port}", PATIENCE)
    fault = classify(error, writes=True, idempotent=True)
    assert (kinds(error), fault.kind, fault.retry_after) == (NOTHING_SENT, "transient", 7)


@http_clients
@pytest.mark.parametrize("code", ["idempotency_key_in_use", "PREVIOUS_REQUEST_IN_PROGRESS", "already_refunded"])
def test_a_409_for_a_request_in_progress_leaves_the_write_in_doubt(post, code):
    with peer(answer(f"HTTP/1.1 409 No\r\nContent-Length: {len(code)}\r\n\r\n{code}")) as port:
        error = raised(post, f"http://127.0.0.1:{port}", PATIENCE)
    is_refusal = code == "already_refunded" and post is not by_urllib  # whose error does not hold the body
    for each in error, caused(ToolError("It did not work."), error):
        fault = classify(each, writes=True)
        assert (fault.kind, bool(fault.retry_after)) == (("permanent", False) if is_refusal else ("in_doubt", True))


def by_socket(url, timeout):
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout) as connection:
        connection.sendall(b"pay")
        connection.recv(1)


@pytest.mark.parametrize("post", [by_socket, by_httpx, by_requests, by_urllib])
@pytest.mark.parametrize("order", [(None, hang), (hang, None)])
def test_a_refused_connection_does_not_excuse_another_that_hung(post, order):
    def with_fallback(first, second):
        try:
            post(f"http://127.0.0.1:{first}", SHORT)
        except Exception:
            post(f"http://127.0.0.1:{second}", SHORT)

    with peer(order[0]) as first, peer(order[1]) as second:
        assert kinds(raised(with_fallback, first, second)) == IN_DOUBT


def smtp(*replies):
    def behave(connection):
        for reply in replies:
            connection.sendall(f"{reply} x\r\n".encode())
            connection.recv(4096)

    return behave


@pytest.mark.parametrize(
    ("behave", "expected"),
    [
        pytest.param(None, NOTHING_SENT, id="refused"),
        pytest.param(smtp(), NOTHING_SENT, id="no greeting"),
        pytest.param(smtp(220, 250, 250, 250, 354), IN_DOUBT, id="dropped after the dot"),
        pytest.param(smtp(220, 250, 250, 550, 250), ("permanent", "unexplained"), id="no such recipient"),
    ],
)
def test_smtp_faults(behave, expected):
    def send(port):
        with closing(smtplib.SMTP("127.0.0.1", port, "localhost", PATIENCE)) as client:
            client.sendmail("a@example.com", "b@example.com", "Hello")

    with peer(behave) as port:
        assert kinds(raised(send, port)) == expected


def test_a_database_that_refuses_the_connection_was_sent_nothing():
    with peer(None) as port:
        assert kinds(raised(psycopg.connect, f"host=127.0.0.1 port={port}")) == NOTHING_SENT


def caused(error, cause):
    error.__cause__ = cause
    return error


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (KeyError("x"), ("permanent", "unexplained")),
        (asyncio.CancelledError(), ("permanent", "in_doubt")),
        (SystemExit(1), ("permanent", "in_doubt")),
        (subprocess.CalledProcessError(-9, "pay"), ("permanent", "in_doubt")),
        (subprocess.CalledProcessError(1, "pay"), ("permanent", "unexplained")),
        (Unprintable(), ("permanent", "unexplained")),
        (ToolError("no such order"), ("permanent", "permanent")),
        (ToolError("busy", retryable=True), ("transient", "transient")),
        (caused(ToolError("busy", retryable=True), TimeoutError()), ("transient", "transient")),
        (caused(ToolError("failed"), ConnectionResetError()), ("permanent", "in_doubt")),
        (caused(RuntimeError("failed"), ConnectionError()), IN_DOUBT),
        (OutcomeUnknown("no receipt"), IN_DOUBT),
        (ExceptionGroup("both", [ConnectionRefusedError(), TimeoutError()]), IN_DOUBT),
        (psycopg.errors.AdminShutdown(), IN_DOUBT),
        (psycopg.errors.DeadlockDetected(), ("permanent", "unexplained")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_a_tool_raises_itself(error, expected):
    assert kinds(error) == expected


def post(url):
    return httpx.post(url, timeout=PATIENCE, verify=TLS, trust_env=False)


def reads_json(url):
    return post(url).json()


def reads_json_by_urllib(url):
    return json.loads(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"", PATIENCE).read())


def reads_a_model(url):
    return TypeAdapter(dict).validate_json(post(url).text)


def reads_a_field(url):
    reply = post(url)
    return reply.json()["id"]


def rewords(url):
    try:
        return post(url).raise_for_status().json()
    except (httpx.HTTPError, ValueError) as error:
        raise ToolError("The payment did not work.") from error


def pays_after_a_refusal(url):
    try:
        post(url).raise_for_status()
    except httpx.HTTPStatusError:
        return {}["receipt"]


def explains_a_refusal(url):
    try:
        post(url).raise_for_status()
    except httpx.HTTPStatusError as error:
        raise RuntimeError("Declined.") from error


def refuses(url):
    reply = post(url)
    raise ValueError(f"The bank says: {reply.text}")


def refuses_its_argument(url):
    try:
        json.loads(url)
    except ValueError:
        raise ToolError("That is not JSON.")  # noqa: B904


@pytest.mark.parametrize(
    ("pay", "code", "body", "kind"),
    [
        (reads_json, 200, "<html>", "in_doubt"),
        (reads_json, 200, "", "in_doubt"),
        (reads_json, 520, "<html>", "in_doubt"),
        (reads_json, 404, "<html>", "in_doubt"),
        (reads_json_by_urllib, 200, "<html>", "in_doubt"),
        (reads_a_model, 200, "<html>", "unexplained"),
        (reads_a_field, 200, "{}", "unexplained"),
        (reads_a_field, 402, "{}", "unexplained"),
        (rewords, 500, "", "in_doubt"),
        (rewords, 303, "", "in_doubt"),
        (pays_after_a_refusal, 404, "", "unexplained"),
        (explains_a_refusal, 402, "", "permanent"),
        (rewords, 402, "", "permanent"),
        (refuses, 200, "declined", "unexplained"),
        (refuses, 500, "oops", "unexplained"),
        (refuses_its_argument, 200, "", "permanent"),
    ],
)
def test_a_write_has_failed_only_if_its_reply_says_so(pay, code, body, kind):
    with peer(answer(f"HTTP/1.1 {code} X\r\nContent-Length: {len(body)}\r\n\r\n{body}")) as port:
        assert classify(raised(pay, f"http://127.0.0.1:{port}"), writes=True).kind == kind


def test_a_tool_that_would_complete_later_through_temporal_is_pointed_to_deferred():
    with pytest.raises(BaseException) as caught:
        activity.raise_complete_async()
    assert kinds(caught.value) == ("permanent", "in_doubt")
    assert "Deferred" in classify(caught.value, writes=True).message
