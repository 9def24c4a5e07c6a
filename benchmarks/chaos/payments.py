"""A payment service on loopback. It is slow, it fails, it hangs up, and its books are the truth.

It pays whatever it is asked to, twice if need be, unless the request has an `Idempotency-Key` that it has seen or a
`deadline` that has passed.
"""

import json
import random
import threading
import time
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_FATES = {"pay": 88, "busy": 3, "decline": 1, "hang up": 3, "pay and hang up": 4, "pay too slowly": 1}
TOO_SLOW_SECONDS = 3.5


class Payments(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, seed, fates=_FATES):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.books = defaultdict(list)  # reference: when it was paid, each time
        self.under_way = Counter()
        self.trap = None  # called once with a worker's pid, between a payment with no key and its answer
        self._seed, self._fates, self._requests, self._keys = seed, fates, Counter(), set()
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Callers die all the time."""

    def has_paid(self, reference):
        with self._lock:
            return reference in self.books

    def pay(self, reference, key, deadline, pid):
        """An HTTP status, or None to hang up."""
        with self._lock:
            self.under_way[reference] += 1
            self._requests[reference] += 1
            dice = random.Random(f"{self._seed} {reference} {self._requests[reference]}")
        try:
            (fate,) = dice.choices(list(self._fates), list(self._fates.values()))
            time.sleep(TOO_SLOW_SECONDS if fate == "pay too slowly" else dice.random() / 4)
            if not fate.startswith("pay"):
                return 200 if key in self._keys else {"busy": 503, "decline": 402, "hang up": None}[fate]
            if not self._book(reference, key, deadline, pid):
                return 503
            time.sleep(dice.random() / 4)
            return None if fate == "pay and hang up" else 200
        finally:
            with self._lock:
                self.under_way[reference] -= 1

    def _book(self, reference, key, deadline, pid):
        with self._lock:
            if deadline is not None and time.time() >= deadline:
                return False
            if key not in self._keys:
                self.books[reference].append(time.monotonic())
            if key is not None:
                self._keys.add(key)
            elif trap := self.trap:
                self.trap = None
                trap(pid)
            return True


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(200 if self.server.has_paid(self.path.lstrip("/")) else 404)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = self.headers["Idempotency-Key"]
        if status := self.server.pay(self.path.lstrip("/"), key, body.get("deadline"), body["pid"]):
            self._answer(status)

    def _answer(self, status):
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
