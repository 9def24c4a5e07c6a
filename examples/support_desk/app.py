"""The web service: customers' tickets, and the payment service's webhook. It keeps no state of its own."""

import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Header, HTTPException, Path, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field
from temporalio.client import Client as Temporal
from temporalio.envconfig import ClientConfig

from surecall import Client, Run, RunFailed, SurecallError

from .settings import AGENT, Settings


@dataclass(frozen=True)
class Customer:
    shop: str
    name: str

    def run_id(self, ticket: str) -> str:
        """All shops share Temporal's workflow ids. With this prefix, a customer can name only their own tickets."""
        return f"{self.shop}/{self.name}/{ticket}"


# Sample tokens. Replace these, and `signed_in`, with your own login.
TOKENS = {"li-at-acme": Customer("acme", "li"), "li-at-globex": Customer("globex", "li")}


class Message(BaseModel):
    message: str = Field(pattern=r"\S", max_length=10_000)


class Confirmation(BaseModel):
    call_id: str = Field(pattern=r"^\w{1,64}$")
    digest: str = Field(pattern=r"^\w{1,64}$")
    verdict: Literal["approve", "reject"]


@asynccontextmanager
async def connect(app: FastAPI) -> AsyncIterator[None]:
    temporal = await Temporal.connect(**{"target_host": "127.0.0.1:7233", **ClientConfig.load_client_connect_config()})
    app.state.client, app.state.settings = Client(temporal, AGENT), Settings()
    yield


app = FastAPI(title="Support desk", lifespan=connect)


@app.exception_handler(SurecallError)
def unavailable(_: Request, error: SurecallError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 503)


def signed_in(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> Customer:
    if bearer.credentials not in TOKENS:
        raise HTTPException(401, "Unknown token.")
    return TOKENS[bearer.credentials]


SignedIn = Annotated[Customer, Depends(signed_in)]
Ticket = Annotated[str, Path(pattern=r"^[\w-]{1,64}$")]


async def find_run(ticket: Ticket, customer: SignedIn) -> Run:
    run: Run = app.state.client.run(customer.run_id(ticket), tenant=customer.shop)
    try:
        await run.tenant()  # needs no worker, so it fails only if there is no such run
    except SurecallError:
        raise HTTPException(404, "There is no such ticket.") from None
    return run


TicketRun = Annotated[Run, Depends(find_run)]


@app.put("/tickets/{ticket}", status_code=202)
async def open_ticket(ticket: Ticket, body: Message, customer: SignedIn) -> None:
    """The caller names the ticket, so sending this request twice starts one run."""
    await app.state.client.start(body.message, id=customer.run_id(ticket), tenant=customer.shop, user=customer.name)


@app.get("/tickets/{ticket}")
async def show_ticket(run: TicketRun) -> dict[str, Any]:
    status = await run.status()
    if status.state != "done":
        shown = {"call_id", "digest", "kind", "arguments", "preview", "approvers"}
        return {"state": status.state, "waiting": [call.model_dump(include=shown) for call in status.pending]}
    try:
        report = result = await run.wait()
        answer = result.answer
    except RunFailed as failure:
        report, answer = failure.report, "Something went wrong."
    return {
        "state": "done",
        "answer": answer,
        "refunded": report and [call.arguments for call in report.writes],
        "problems": report and [call.outcome for call in report.failed_writes],
    }


@app.post("/tickets/{ticket}/confirmations")
async def confirm(run: TicketRun, body: Confirmation, customer: SignedIn) -> dict[str, Any]:
    """The name comes from the login and has no roles, so a customer cannot approve for finance."""
    reply = await run.decide(body.call_id, body.verdict, by=customer.name, digest=body.digest)
    return reply.model_dump(include={"state", "follows", "reason"})


@app.post("/payment-events")
async def receive_payment_event(request: Request, signature: Annotated[str, Header()]) -> None:
    """An event may come twice, or before the tool has returned. `complete` allows both."""
    if not hmac.compare_digest(signature.encode(), app.state.settings.signature_of(await request.body()).encode()):
        raise HTTPException(401, "Wrong signature.")
    event = await request.json()
    if event["status"] == "paid":
        await app.state.client.complete(event["id"], f"Refunded {event['amount']} USD.", tenant=event["shop"])
    elif event["status"] == "failed":
        await app.state.client.complete(event["id"], error=event["reason"], tenant=event["shop"])
