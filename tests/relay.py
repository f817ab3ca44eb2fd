"""A TCP relay on loopback, which counts round trips and can make them longer."""

import socket
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

from tests.servers import HOST


class Relay:
    """Stands before a server, whose address it changes into `url`. `delay_s` is added to each round trip."""

    def __init__(self, server, *, delay_s=0.0):
        self._listener = socket.create_server((HOST, 0))
        self._port, self._delay_s = server.port, delay_s
        self.url = server.url.replace(f":{server.port}/", f":{self._listener.getsockname()[1]}/")
        self.round_trips = 0
        self.before_passing = lambda data: None
        """Is called with what a client has sent, before the server gets it."""

    def __enter__(self):
        _start(self._accept)
        return self

    def __exit__(self, *_error):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                _start(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with client, socket.create_connection((HOST, self._port)) as server:
            answered = True

            def asks(data):
                nonlocal answered
                self.round_trips += answered
                answered = False
                self.before_passing(data)

            def answers(_data):
                nonlocal answered
                answered = True

            back = _start(self._pass, server, client, answers)
            self._pass(client, server, asks)
            back.join()

    def _pass(self, source, target, notice):
        def deliver():
            with suppress(OSError):
                for due_s, data in iter(on_the_way.get, None):
                    time.sleep(max(due_s - time.monotonic(), 0))
                    target.sendall(data)
                target.shutdown(socket.SHUT_RDWR)

        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        on_the_way = SimpleQueue()
        delivering = _start(deliver)
        with suppress(OSError):
            while data := source.recv(2**20):
                notice(data)
                on_the_way.put((time.monotonic() + self._delay_s / 2, data))
        on_the_way.put(None)
        delivering.join()


def _start(call, *arguments):
    thread = threading.Thread(target=call, args=arguments, daemon=True)
    thread.start()
    return thread
