"""Asks for something to boot, as firmware or a relay does, and prints the first reply's server and file.

usage: firmware.py MAC ARCHITECTURE pxe|http|ipxe [SERVER:PORT [RELAY]]
"""

import contextlib
import socket
import sys

mac, architecture, kind = sys.argv[1:4]
server, port = (sys.argv[4] if len(sys.argv) > 4 else "255.255.255.255:67").split(":")
relay = sys.argv[5] if len(sys.argv) > 5 else None

options = {
    53: b"\x03" if port == "4011" else b"\x01",
    55: bytes([1, 3, 43, 60]),
    60: b"HTTPClient:Arch" if kind == "http" else b"PXEClient:Arch",
    93: int(architecture).to_bytes(2),
} | ({77: b"iPXE"} if kind == "ipxe" else {})
packet = b"\x01\x01\x06\x00LAB!\x00\x00\x80\x00" + bytes(12) + socket.inet_aton(relay or "0.0.0.0")
packet += bytes.fromhex(mac.replace(":", "")).ljust(208, b"\0") + b"\x63\x82\x53\x63"
packet += b"".join(bytes([code, len(data)]) + data for code, data in options.items()) + b"\xff"

with socket.socket(type=socket.SOCK_DGRAM) as link:
    link.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
    link.bind(("", 67 if relay else 68))
    link.settimeout(3)
    # No packet that is cut short, or has an address longer than itself, may end the service.
    for bad in [packet[:length] for length in (0, 100, 241, 244)] + [packet[:2] + b"\xff" + packet[3:]]:
        link.sendto(bad.replace(b"LAB!", b"BAD!"), (server, int(port)))
    link.sendto(packet, (server, int(port)))
    with contextlib.suppress(TimeoutError):
        while (reply := link.recv(1500))[4:8] != b"LAB!":
            pass
        print(socket.inet_ntoa(reply[20:24]), reply[108:236].rstrip(b"\0").decode())
