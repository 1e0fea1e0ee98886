"""A site's web services, which log each request to /run/site.log.

Port 8443 serves /srv/site over HTTPS to whoever sends the key in /srv/key. Port 3128 is a proxy
that leads every tunnel there.
"""

import select
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        with open("/run/site.log", "a") as log:
            print(self.client_address[0], self.command, self.path, int(code), file=log)

    def answer(self, status: int, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        document = Path("/srv/site", Path(self.path).name)
        if self.headers["Authorization"] != "Bearer " + Path("/srv/key").read_text():
            self.answer(401)
        elif document.is_file():
            self.answer(200, document.read_bytes())
        else:
            self.answer(404)

    def do_CONNECT(self) -> None:
        with socket.create_connection(("127.0.0.1", 8443)) as server:
            self.answer(200)
            other_end = {server: self.connection, self.connection: server}
            while True:
                for end in select.select(list(other_end), [], [])[0]:
                    data = end.recv(65536)
                    if not data:
                        return
                    other_end[end].sendall(data)


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/srv/chain.pem", "/srv/server.key")
proxy = ThreadingHTTPServer(("", 3128), Handler)
files = ThreadingHTTPServer(("", 8443), Handler)
files.socket = tls.wrap_socket(files.socket, server_side=True, do_handshake_on_connect=False)
threading.Thread(target=proxy.serve_forever).start()
files.serve_forever()
