"""HTTP as servers really speak it, byte by byte over real sockets."""

import asyncio
import contextlib
import gzip
import select
import socket
import socketserver
import threading
import time
import zlib

import psutil
import pytest

from testbed.proxy import Proxy
from testbed.scratch import KEY, eventually
from testbed.scripted import Raw, sse
from whorl.models.network import Route
from whorl.models.provider_errors import ProviderFault
from whorl.models.request import Post
from whorl.models.spec import Access
from whorl.models.transport import Transport

EVENTS = [{"n": 1}, {"n": 2}]
STREAM = b"".join(map(sse, EVENTS))
LARGE = "x" * 8_000_000


def answer(body=STREAM, status=200, *headers):
    head = "\r\n".join((f"HTTP/1.1 {status} Any", f"content-LENGTH: {len(body)}", *headers))
    return head.encode("latin-1") + b"\r\n\r\n" + body


class Peer(socketserver.StreamRequestHandler):
    """One connection, which the test's `talk` drives."""

    disable_nagle_algorithm = True

    def setup(self):
        if self.server.tls:
            self.request = self.server.tls.wrap_socket(self.request, True)
        super().setup()

    def handle(self):
        self.server.peers.append(self)
        with contextlib.suppress(OSError), self.request:
            self.server.talk(self)

    def head(self):
        lines = []
        while (line := self.rfile.readline()) != b"\r\n":
            if not line:
                raise ConnectionError
            lines.append(line.decode().strip())
        self.server.heads.append(fields := dict(line.partition(": ")[::2] for line in lines))
        return fields

    def take(self):
        return self.rfile.read(int(self.head()["Content-Length"]))

    def serve(self, data):
        while self.take():
            self.wfile.write(data)

    def last(self, data):
        self.take()
        self.wfile.write(data)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, talk, host, tls):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), Peer)
        self.talk, self.tls, self.peers, self.heads = talk, tls, [], []
        self.port = self.server_address[1]
        name = "localhost" if tls else f"[{host}]" if ":" in host else host
        self.url = f"{'https' if tls else 'http'}://{name}:{self.port}/v1"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


@pytest.fixture
def proxy(model, tmp_path):
    with contextlib.closing(Proxy(model, tmp_path / "proxy")) as server:
        yield server


@pytest.fixture
def serve(proxy):
    with contextlib.ExitStack() as stack:

        def start(talk, tls=False, host="127.0.0.1"):
            server = stack.enter_context(Server(talk, host, proxy.context("localhost") if tls else None))
            stack.callback(server.shutdown)
            return server

        yield start


@pytest.fixture
async def ask(proxy):
    """The events of one call, or its fault."""
    transport = Transport()

    async def ask(url, text="hi", headers=None, via=None, idle=20, feed=None):
        events, route = [], Route(via, (("SSL_CERT_FILE", str(proxy.authority)),))
        post = Post(url=url, headers=headers or {}, body={"text": text})
        try:
            await transport.stream(post, feed or events.append, idle, Access(KEY, route=route))
        except ProviderFault as error:
            return error.fault
        return events

    yield ask
    await transport.close()


def open_to(server):
    sockets = psutil.Process().net_connections("tcp")
    return [each for each in sockets if each.raddr and each.raddr.port == server.port]


either = pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])


@either
@pytest.mark.parametrize(
    "data",
    [
        b"HTTP/1.0 200 OK\r\n\r\n" + STREAM,
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\n" + answer(),
        b"HTTP/1.1 200\nTransfer-Encoding: Chunked\n\n%x;a=b\r\n%b\r\n0\r\nX: y\r\n\r\n"
        % (len(STREAM), STREAM),
        answer(STREAM, 200, "X-Odd: caf\xe9", "X-Empty:", "Set-Cookie: " + "c" * 100_000),
        answer(STREAM, 200, "Content-Type: application/json"),
        answer(gzip.compress(STREAM), 200, "Content-Encoding: GZip"),
        answer(b"".join(gzip.compress(sse(event)) for event in EVENTS), 200, "Content-Encoding: gzip"),
        answer(zlib.compress(STREAM), 200, "Content-Encoding: deflate"),
    ],
    ids=["until-closed", "interim", "chunked", "odd", "mislabelled", "gzip", "gzip-members", "deflate"],
)
async def test_any_framing_gives_the_same_events(serve, ask, data, tls):
    assert await ask(serve(lambda peer: peer.last(data), tls).url) == EVENTS


@pytest.mark.parametrize(
    ("data", "kind", "words"),
    [
        (answer(gzip.compress(b"prompt is too long"), 400, "Content-Encoding: gzip"), "overflow", "too long"),
        (answer(b"junk", 200, "Content-Encoding: gzip"), "incomplete", "gzip"),
        (answer(b"junk", 200, "Content-Encoding: br"), "rejected", "compressed as 'br'"),
        (answer(b"junk", 503, "Content-Encoding: br"), "unavailable", "503"),
        (answer(b"Wrong key, and more", 401)[:-10], "credentials", "Wrong key"),
        (answer(b"", 407), "rejected", "proxy"),
        (answer()[:-10], "incomplete", "broke"),
        (b"SSH-2.0 " * 10_000 + b"\r\n\r\n", "incomplete", "SSH"),
    ],
    ids=["gzip-error", "bad-gzip", "brotli", "brotli-error", "cut-error", "407", "cut", "not-http"],
)
async def test_a_bad_answer_is_named_briefly(serve, ask, data, kind, words):
    fault = await ask(serve(lambda peer: peer.last(data)).url)
    assert fault.kind == kind and words in fault.message and len(fault.message) < 700


@either
async def test_large_requests_arrive_whole_over_one_connection(serve, ask, tls):
    def measure(peer):
        while body := peer.take():
            peer.wfile.write(answer(sse({"size": body.count(b"x")})))

    server = serve(measure, tls)
    for _ in range(2):
        assert await ask(server.url, LARGE) == [{"size": len(LARGE) + 1}]  # "text" has one too
    assert len(server.peers) == 1


@either
async def test_a_refusal_is_heard_though_the_server_hangs_up_on_the_upload(serve, ask, tls):
    def refuse(peer):
        peer.head()
        peer.wfile.write(answer(b"Too big", 413))

    server = serve(refuse, tls)
    assert [(await ask(server.url, LARGE)).status for _ in range(30)] == [413] * 30


@either
async def test_a_refusal_keeps_its_reason_when_the_body_comes_after_the_headers(serve, ask, tls):
    def refuse(peer):
        peer.take()
        peer.wfile.write(answer(b"Not now", 429).removesuffix(b"Not now"))
        time.sleep(0.2)
        peer.wfile.write(b"Not now")

    assert "Not now" in (await ask(serve(refuse, tls).url)).message


@either
async def test_a_request_never_queues_behind_an_upload_that_was_refused(serve, ask, tls):
    over = threading.Event()

    def refuse_large(peer):
        is_large = int(peer.head()["Content-Length"]) > 100
        peer.wfile.write(answer(b"Too big", 413) if is_large else answer())
        over.wait(60)

    server = serve(refuse_large, tls)
    assert (await ask(server.url, LARGE)).kind == "overflow"
    assert await ask(server.url, idle=5) == EVENTS
    over.set()


@either
@pytest.mark.parametrize("farewell", [b"", answer(b"", 408, "Connection: close")], ids=["silent", "408"])
async def test_a_pooled_connection_that_the_server_gave_up_costs_no_fault(serve, ask, tls, farewell):
    in_step = threading.Barrier(2, timeout=30)

    def talk(peer):  # only its own thread may use a TLS socket
        if peer is server.peers[0]:
            peer.last(answer())
            in_step.wait()
            peer.request.sendall(farewell)
            socket.socket.shutdown(peer.request, socket.SHUT_WR)
            in_step.wait()
        peer.serve(answer())

    server = serve(talk, tls)
    assert await ask(server.url) == EVENTS
    in_step.wait()
    in_step.wait()
    assert await ask(server.url) == EVENTS


async def test_a_request_that_kills_its_connection_is_not_sent_down_the_whole_pool(serve, ask):
    together = threading.Barrier(5)

    def crash(peer):
        while b"poison" not in peer.take():
            together.wait(30)
            peer.wfile.write(answer())

    server = serve(crash)
    await asyncio.gather(*(ask(server.url) for _ in range(5)))
    assert (await ask(server.url, "poison")).kind == "incomplete"
    assert len(server.heads) == 5 + 2


@either
async def test_a_cancelled_or_silent_call_hangs_up(serve, ask, tls):
    server, started = serve(lambda peer: peer.serve(answer()[:-5]), tls), asyncio.Event()
    call = asyncio.create_task(ask(server.url, feed=lambda _: started.set()))
    await started.wait()
    assert len(open_to(server)) == 1
    call.cancel()
    assert "sent nothing for 0.1 s" in (await ask(server.url, idle=0.1)).message
    await asyncio.to_thread(eventually, lambda: not open_to(server))


@either
async def test_an_upload_that_stalls_is_given_up_and_hangs_up(serve, ask, tls):
    over = threading.Event()
    server = serve(lambda peer: over.wait(60), tls)
    assert "sent nothing for 0.1 s" in (await ask(server.url, LARGE * 3, idle=0.1)).message
    await asyncio.to_thread(eventually, lambda: not open_to(server))
    over.set()


async def test_an_address_is_sent_as_written_and_its_password_yields_to_a_key(serve, ask):
    server = serve(lambda peer: peer.serve(answer(STREAM, 200, "Set-Cookie: a=b")))
    url = server.url.replace("//", "//me:pw@") + "/a%2Fb é?c=%2F%3A"
    await ask(url)
    await ask(url, headers={"Authorization": "Bearer k"})
    assert [head["Authorization"] for head in server.heads] == ["Basic bWU6cHc=", "Bearer k"]
    assert "POST /v1/a%2Fb%20%C3%A9?c=%2F%3A HTTP/1.1" in server.heads[0] and "Cookie" not in server.heads[1]


@pytest.mark.parametrize(("said", "words"), [(b"", "closed"), (answer(b"", 400), "http://")])
async def test_a_failed_handshake_names_its_cause(serve, ask, said, words):
    server = serve(lambda peer: (peer.request.recv(9999), peer.wfile.write(said)))
    fault = await ask(server.url.replace("http:", "https:"))
    assert fault.kind == "unreachable" and words in fault.message
    await asyncio.to_thread(eventually, lambda: not open_to(server))


async def test_tls_goes_through_a_proxy_that_itself_speaks_tls(serve, ask, proxy, model):
    def relay(peer):
        with socket.create_connection(proxy.server_address) as inner:
            other = {peer.request: inner, inner: peer.request}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)

    model.otherwise, via = Raw([STREAM]), serve(relay, tls=True).url.removesuffix("/v1")
    for _ in range(2):
        assert await ask("https://models.invalid/v1", via=via) == EVENTS
    assert proxy.targets == ["models.invalid:443"]


async def test_no_piece_of_a_key_is_left_where_a_long_error_is_clipped(serve, ask):
    fault = await ask(serve(lambda peer: peer.last(answer(f"no {KEY} ".encode() * 100, 401))).url)
    assert "[redacted key]" in fault.message
    assert not any(KEY[start : start + 5] in fault.message for start in range(len(KEY) - 4))


async def test_an_ipv6_address_keeps_its_brackets(serve, ask):
    try:
        server = serve(lambda peer: peer.last(answer()), host="::1")
    except OSError:
        pytest.skip("This machine has no IPv6 loopback.")
    assert await ask(server.url) == EVENTS
    assert server.heads[0]["Host"] == f"[::1]:{server.port}"


async def test_headers_keep_their_spelling_and_replace_the_usual_ones(serve, ask):
    server = serve(lambda peer: peer.last(answer()))
    await ask(server.url, headers={"user-AGENT": " mine ", "X-Title": "café"})
    (head,) = server.heads
    assert (head["user-AGENT"], head["X-Title"], "User-Agent" in head) == ("mine", "café", False)


@pytest.mark.parametrize("header", [{"X": f"{KEY}\nmore"}, {"X": f"{KEY}\udcff"}, {"A b": KEY}])
async def test_a_header_that_cannot_be_sent_is_refused_without_its_value(serve, ask, header):
    fault = await ask(serve(lambda peer: peer.last(answer())).url, headers=header)
    assert fault.kind == "rejected" and KEY not in fault.message
