"""Asks the API through the balancer on a new connection, five times a second, for argv[1] seconds.

Prints a line for each: when it began, when it ended, and whether it got an answer.
"""

import socket
import ssl
import sys
import threading
import time

context = ssl.create_default_context(cafile="/etc/kubernetes/pki/ca.crt")
context.load_cert_chain("/var/lib/kubelet/pki/kubelet-client-current.pem")


def attempt() -> None:
    began = time.time()
    try:
        plain = socket.create_connection(("127.0.0.1", 7445), timeout=3)
        with context.wrap_socket(plain, server_hostname="kubernetes.default.svc") as stream:
            stream.sendall(b"GET /version HTTP/1.0\r\n\r\n")
            answered = b" 200 " in stream.recv(64)
    except OSError:
        answered = False
    sys.stdout.write(f"{began} {time.time()} {int(answered)}\n")
    sys.stdout.flush()


end = time.time() + float(sys.argv[1])
while time.time() < end:
    threading.Thread(target=attempt).start()
    time.sleep(0.2)
