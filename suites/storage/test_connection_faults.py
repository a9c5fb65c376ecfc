"""Responses are cut in mid-body, from the server that is named and from no other."""

import asyncio
import http.client
import random
import shutil
import socket
import ssl
import subprocess

import pytest

from fixtures.trapped import outcome_of, serving, under
from loaderproof.faults.connections import Conversation, CutResponse
from loaderproof.faults.trapping import BURST, FOR_GOOD
from loaderproof.model import events

CONTENT = random.Random(0).randbytes(100_000)


@pytest.fixture
def server(tmp_path):
    (tmp_path / "shard").write_bytes(CONTENT)
    with serving(tmp_path) as url:
        yield url


def get(url, timeout=None, context=None):
    """The bytes that came, and the name of the error that ended them."""
    address = url.partition("://")[2]
    if context:
        line = http.client.HTTPSConnection(address, context=context)
    else:
        line = http.client.HTTPConnection(address)
    line.request("HEAD", "/shard")
    line.getresponse().read()
    line.request("GET", "/shard?token=secret")
    sock, response, body = line.sock, line.getresponse(), b""
    body += response.read1()
    sock.settimeout(timeout)
    while isinstance(piece := outcome_of(response.read1), bytes) and piece:
        body += piece
    assert CONTENT.startswith(body)
    return len(body), type(piece).__name__


@pytest.mark.parametrize(
    ("how", "ending"),
    [("reset", "ConnectionResetError"), ("close", "bytes"), ("stall", "TimeoutError")],
)
def test_response_is_cut_once_and_only_from_the_named_server(server, tmp_path, how, ending):
    with serving(tmp_path) as other:
        timeout = 1 if how == "stall" else None
        got, history = under(
            CutResponse(path=server, how=how),
            lambda: [get(other), get(server, timeout), get(server)],
        )
    assert got == [(100_000, "bytes"), (4096, ending), (100_000, "bytes")]
    assert history.faulty_file == f"{server}/shard"
    assert "secret" not in repr(history)


def test_burst_cuts_three(server):
    got, _ = under(CutResponse(BURST, server), lambda: [get(server)[0] for _ in range(4)])
    assert got == [4096, 4096, 4096, 100_000]


def test_client_that_does_not_block_is_reached(server):
    async def fetch():
        reader, writer = await asyncio.open_connection("127.0.0.1", server.rpartition(":")[2])
        writer.write(b"GET /shard HTTP/1.0\r\n\r\n")
        return (await reader.read()).partition(b"\r\n\r\n")[2]

    got, _ = under(CutResponse(path=server, how="close"), lambda: asyncio.run(fetch()))
    assert got == CONTENT[:4096]


def test_server_that_refuses_still_refuses():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        got, history = under(CutResponse(FOR_GOOD, url), lambda: get(url))
    assert isinstance(got, ConnectionRefusedError)
    assert history.has(events.Missed)


def test_tls_is_cut_after_its_handshake(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("there is no openssl command to make a certificate")
    (tmp_path / "shard").write_bytes(CONTENT)
    pem = tmp_path / "own.pem"
    words = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test"
    words += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*words.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    (theirs := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
    ours = ssl.create_default_context(cafile=pem)
    with serving(tmp_path, theirs) as url:
        got, history = under(
            CutResponse(path=url), lambda: [outcome_of(lambda: get(url, None, ours)) for _ in "12"]
        )
    assert got[0] != got[1] == (100_000, "bytes")
    assert history.faulty_file == url


@pytest.mark.parametrize("step", [1, 7, 1000])
def test_cut_is_found_however_the_response_is_split(step):
    response = b"HTTP/1.1 200 OK\r\ncontent-LENGTH: 40\r\n\r\n" + bytes(40)
    (talk := Conversation("http://host:80")).note_request(b"GET /x HTTP/1.1\r\n\r\n")
    starts = range(0, len(response), step)
    cuts = [(at, talk.cut_in(response[at : at + step])) for at in starts]
    assert [at + cut for at, cut in cuts if cut is not None] == [len(response) - 20]
