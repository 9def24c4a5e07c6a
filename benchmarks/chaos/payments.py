"""A payment service on loopback. It is slow, it fails, it hangs up, and its books are the truth.

`POST /REFERENCE` pays whatever it is asked to, twice if need be, unless the request has an `Idempotency-Key` that it
has seen or a `deadline` that has passed. `GET /REFERENCE` lists the payments. A request with `calls_back` is answered
with an id, and its result goes to `webhook`.
"""

import json
import random
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BEHAVIOURS = {
    "pay": 190,
    "busy": 2,
    "decline": 2,
    "hang up": 1,
    "pay and hang up": 1,
    "pay and answer 500": 2,
    "pay after hanging up": 1,
    "pay too slowly": 1,
}
TOO_SLOW_SECONDS = 3.5
_STATUSES = {"busy": 503, "decline": 402, "hang up": None, "pay and hang up": None, "pay and answer 500": 500}


class Payments(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, seed, behaviours=BEHAVIOURS):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.books = {}  # by reference: each payment, as its request with `at` and `receipt`
        self.count = 0
        self.under_way, self.met = Counter(), Counter()  # by reference; by behaviour
        self.asked = Counter()  # by visit
        self.trap = None  # called once with a worker's pid, between a payment with no key and its answer
        self.webhook = None  # called with the request, its id, and the receipt or None
        self._seed, self._behaviours, self._requests, self._receipts_by_key = seed, behaviours, Counter(), {}
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Callers die all the time."""

    def find(self, reference, **fields):
        with self._lock:
            return [each for each in self.books.get(reference, ()) if fields.items() <= each.items()]

    def pay(self, reference, request, key, answer):
        """`answer` takes an HTTP status and a text. With no status, it hangs up."""
        with self._lock:
            self.under_way[reference] += 1
            self._requests[reference] += 1
            self.asked[request.get("visit")] += 1
            number = self._requests[reference]
            dice = random.Random(f"{self._seed} {reference} {number}")
            (behaviour,) = dice.choices(list(self._behaviours), list(self._behaviours.values()))
            self.met[behaviour] += 1
        try:
            if behaviour == "pay after hanging up":
                answer(None)
            time.sleep(
                {"pay too slowly": TOO_SLOW_SECONDS, "pay after hanging up": 1.5}.get(behaviour, dice.random() / 4)
            )
            receipt = self._book(reference, request, key, is_willing=behaviour.startswith("pay"))
        finally:
            with self._lock:
                self.under_way[reference] -= 1
        status, text = _STATUSES.get(behaviour, 200 if receipt else 503), receipt
        if receipt and status in (402, 503):  # an earlier request with this key was paid
            status = 200
        if request.get("calls_back") and (receipt or behaviour == "decline"):
            text = f"{request['order']}-{number}"  # each tenant has the same ids
            status = 200 if behaviour == "decline" else status
            self.webhook(request, text, receipt)
        time.sleep(dice.random() / 4)
        answer(status, text or "")

    def _book(self, reference, request, key, is_willing):
        with self._lock:
            if key in self._receipts_by_key:
                return self._receipts_by_key[key]
            if not is_willing or time.time() >= request.get("deadline", float("inf")):
                return None
            self.count += 1
            receipt = f"receipt-{self.count}"
            self.books.setdefault(reference, []).append({**request, "at": time.time(), "receipt": receipt})
            if key is not None:
                self._receipts_by_key[key] = receipt
            elif trap := self.trap:
                self.trap = None
                trap(request["pid"])
            return receipt


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(200, json.dumps(self.server.find(self.path.lstrip("/"))))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.pay(self.path.lstrip("/"), request, self.headers["Idempotency-Key"], self._answer)

    def _answer(self, status, text=""):
        if status is None:
            self.server.shutdown_request(self.connection)
            return
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
