#!/usr/bin/env -S PYTHONPATH=/usr/local/lib/k3s python3
"""A stand-in for k3s or RKE2, whichever it is installed as. docs/k3s.md says what it leaves out."""

import sys

from stand_in.product import PRODUCT, FatalError, log


def main() -> None:
    command, *arguments = sys.argv[1:] or ["help"]
    if command in ("--version", "-v"):
        print(f"{PRODUCT} version v1.34.3+{'k3s1' if PRODUCT == 'k3s' else 'rke2r1'} (stand-in)")
        return
    # Only now, since these take a while to load.
    from stand_in import flags, node, pki, server, supervisor

    if command == "agent":
        node.run_agent(flags.read(command, arguments))
    elif command == "server":
        server.run(flags.read(command, arguments))
    elif command == "lab-supervisor":
        server.run_first()
    elif command == "lab-rotate-ca":
        print(*pki.Authority(supervisor.TLS, "server").rotate())
    else:
        raise FatalError(f"No help topic for '{command}'")


try:
    main()
except FatalError as error:
    log(f"fatal: {error}")
    sys.exit(1)
