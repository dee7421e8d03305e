"""A loopback file server with range requests, a password and faults on demand."""

import base64
import re
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Server:
    """`faults` maps a part of a path to a list of faults, used up one a request.

    A fault is an HTTP status, "cut", "stall", "silent", "corrupt", "busy" (come back in an hour) or "login"
    (a proxy's page). With `query`, a request must bring that query, and the links of a page carry it.
    With `certificate`, the paths of a certificate and its key, it serves HTTPS.
    """

    def __init__(self, folder, *, ranges=True, credentials=None, query=None, certificate=None):
        self.folder, self.ranges, self.credentials = Path(folder), ranges, credentials
        self.query = query
        self.faults, self.requests, self.bytes_sent = {}, [], 0
        self.stopping = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self._http.handle_error = lambda *_: None  # clients hang up on purpose
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(*certificate)
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.stopping.set()
        self._http.shutdown()
        self._http.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        owner, path = self.server.owner, unquote(urlsplit(self.path).path)
        owner.requests.append(path)
        fault = next((left.pop(0) for part, left in owner.faults.items() if part in path and left), None)
        file = owner.folder / path.lstrip("/")
        file = file / "index.html" if file.is_dir() else file
        expected = owner.credentials and "Basic " + base64.b64encode(owner.credentials.encode()).decode()
        if expected and self.headers.get("Authorization") != expected:
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()
        elif owner.query and urlsplit(self.path).query != owner.query:
            self.send_error(403)
        elif fault == "silent":
            owner.stopping.wait(60)
        elif fault in ("busy", "login"):
            self.send_response(429 if fault == "busy" else 200)
            self.send_header("Retry-After", "3600")
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b'<html><a href="/help">Help</a><form><input type="password"></form></html>')
        elif isinstance(fault, int) or not file.is_file():
            self.send_error(fault if isinstance(fault, int) else 404)
        elif file.name == "index.html" and not path.endswith(("/", ".html")):
            address = urlsplit(self.path)
            self.send_response(301)
            self.send_header("Location", address._replace(path=f"{address.path}/").geturl())
            self.end_headers()
        else:
            self._send_file(owner, file, fault)

    def _send_file(self, owner, file, fault):
        body = file.read_bytes()
        if owner.query and file.suffix == ".html":
            body = body.replace(b"#sha256", f"?{owner.query}#sha256".encode())
        body = body[::-1] if fault == "corrupt" else body
        wanted = owner.ranges and re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        self.send_response(206 if wanted else 200)
        if wanted:
            first = int(wanted[1]) if wanted[1] else max(0, len(body) - int(wanted[2]))
            last = min(int(wanted[2]), len(body) - 1) if wanted[1] and wanted[2] else len(body) - 1
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(body)}")
            body = body[first : last + 1]
        if owner.ranges:
            self.send_header("Accept-Ranges", "bytes")
        self.send_header(
            "Content-Type", "text/html" if file.suffix == ".html" else "application/octet-stream"
        )
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            body = body[: len(body) // 2] if fault in ("cut", "stall") else body
            owner.bytes_sent += len(body)
            self.wfile.write(body)
            if fault == "stall":
                owner.stopping.wait(60)
