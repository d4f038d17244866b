"""Ports for programs that cannot be handed a listening socket."""

import random
import socket
from contextlib import suppress

_BELOW_THE_EPHEMERAL_RANGE = range(20000, 32000)
_reservations = []


def free_port():
    """Return a loopback port that no other test is given while this process lives.

    The kernel may hand a port that was merely found free to a parallel test, before the program has bound it. It never
    hands out these by itself, and an abstract Unix socket reserves the number against other test processes.
    """
    for port in random.SystemRandom().sample(_BELOW_THE_EPHEMERAL_RANGE, 200):
        reservation = socket.socket(socket.AF_UNIX)
        with suppress(OSError):
            reservation.bind(f"\0pawl-test-port-{port}")
            socket.create_server(("127.0.0.1", port)).close()
            _reservations.append(reservation)
            return port
        reservation.close()
    raise RuntimeError("No port is free.")
