"""The demo's DingTalk robot, which checks what the real one checks, with faults on request."""

import json

from surecall.demo.receivers import Robot

DROP = "post the message, then close the connection with no reply"


def errcode(code, said="refused"):
    return 200, json.dumps({"errcode": code, "errmsg": said})


class FaultyRobot(Robot):
    """Each request takes the next of `faults`, if there is one: `DROP`, or a status and a body."""

    def __init__(self):
        super().__init__([])
        self.faults = []
        self.requests = []

    @property
    def texts(self):
        return [message.text for message in self.received]

    def handle(self, request):
        self.requests.append(request)
        if not self.faults:
            super().handle(request)
        elif (fault := self.faults.pop(0)) is DROP:
            self.answer(request.query, request.headers["Content-Type"], request.body)
        else:
            request.reply(*fault)
