"""Mail over SMTP."""

import asyncio
import contextlib
import hashlib
import re
import ssl
import uuid
from collections.abc import Sequence
from email import policy
from email.message import EmailMessage
from email.utils import formatdate
from typing import Annotated, Literal, Self

import aiosmtplib
from markdown_it import MarkdownIt
from pydantic import AfterValidator, Field, FilePath, SecretStr, model_validator

from surecall.protocol.errors import OutcomeUnknown, SurecallError, ToolError
from surecall.toolkit.section import Section, Several
from surecall.toolkit.web import LOOPBACK, quoted

MAX_SUBJECT_CHARACTERS = 100
MAX_BODY_CHARACTERS = 100_000
QUIT_SECONDS = 2
PORTS = {"starttls": 587, "tls": 465, "none": 25}

# No %, ! or quotes: a relay may read those as a route to another domain.
_ADDRESS = re.compile(r"[\w+'-]+(\.[\w+'-]+)*@[a-z\d-]+(\.[a-z\d-]+)*", re.ASCII | re.IGNORECASE)
_BREAKS_A_HEADER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]|=\?.*\?=")  # an encoded word can hold a line break
# Raw HTML is escaped. An image would be fetched on opening, and its URL can carry data out.
_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable("image")
_SEVEN_BIT = policy.SMTP.clone(cte_type="7bit")


def require_address(text: str) -> str:
    if len(text) > 254 or not _ADDRESS.fullmatch(text):
        raise ValueError("This is not one email address. For a person's name, look the address up or ask the user.")
    return text


def require_subject(text: str) -> str:
    if not text.strip() or len(text) > MAX_SUBJECT_CHARACTERS or _BREAKS_A_HEADER.search(text):
        raise ValueError(f"A subject is one line of plain text, of 1 to {MAX_SUBJECT_CHARACTERS} characters.")
    return text


def require_body(text: str) -> str:
    if not text.strip() or len(text) > MAX_BODY_CHARACTERS:
        raise ValueError(f"The text of a mail has 1 to {MAX_BODY_CHARACTERS:,} characters.")
    return text


Address = Annotated[str, AfterValidator(require_address)]
Domain = Annotated[str, AfterValidator(lambda domain: domain.lower().removeprefix("@"))]


class Mail(Section):
    """A mail server."""

    host: str
    sender: Address
    security: Literal["starttls", "tls", "none"] = "starttls"
    port: int | None = Field(default=None, gt=0, lt=65536)  # None takes the usual one for `security`
    username: str | None = None
    password: SecretStr | None = None
    ca_file: FilePath | None = None  # for a certificate from the company's own authority
    domains: Several[Domain] = ()  # switches on send_email, to these only
    notify: Several[Address] = ()  # switches on send_notification's channel `email`
    timeout: float = Field(default=60, gt=0)  # to get ready to send, and again for the server's reply

    @model_validator(mode="after")
    def _login_is_sound(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise SurecallError("A mail login needs both SURECALL_OPS_MAIL_USERNAME and SURECALL_OPS_MAIL_PASSWORD.")
        if self.password and self.security == "none" and self.host not in LOOPBACK:
            raise SurecallError(
                "SURECALL_OPS_MAIL_SECURITY: the password would travel in the clear; use starttls or tls"
            )
        return self

    async def send(self, to: Sequence[str], subject: str, markdown: str, *, key: str = "") -> None:
        """Send to all of `to`, in any domain, or to none of them. `key` gives the Message-ID.

        Raises `ValueError` for a mail that cannot be sent, `ToolError` if nothing was sent, or `OutcomeUnknown`.
        """
        recipients = [require_address(address) for address in ([to] if isinstance(to, str) else to)]
        content = self._compose(recipients, require_subject(subject), require_body(markdown), key)
        smtp = aiosmtplib.SMTP(
            hostname=self.host,
            port=self.port or PORTS[self.security],
            use_tls=self.security == "tls",
            start_tls=self.security == "starttls",
            cert_bundle=str(self.ca_file) if self.ca_file else None,
            username=self.username,
            password=self._password(),
            timeout=self.timeout,
        )
        with contextlib.closing(smtp):
            await self._send_content(await self._open_message(smtp, recipients), content)
            with contextlib.suppress(aiosmtplib.SMTPException, OSError):  # the mail is accepted already
                await smtp.quit(timeout=QUIT_SECONDS)

    def _compose(self, recipients: Sequence[str], subject: str, markdown: str, key: str) -> bytes:
        message = EmailMessage(_SEVEN_BIT)
        unique = hashlib.sha256(key.encode()).hexdigest()[:32] if key else uuid.uuid4().hex
        message["From"], message["To"], message["Subject"] = self.sender, ", ".join(recipients), subject
        message["Date"], message["Message-ID"] = formatdate(usegmt=True), f"<{unique}@{self.sender.split('@')[1]}>"
        message.set_content(markdown)
        message.add_alternative(_MARKDOWN.render(markdown), subtype="html")
        return message.as_bytes()

    async def _open_message(self, smtp: aiosmtplib.SMTP, recipients: Sequence[str]) -> aiosmtplib.protocol.SMTPProtocol:
        """Does all that comes before sending the content. If anything fails here, no mail was sent."""
        try:
            async with asyncio.timeout(self.timeout):
                await smtp.connect()
                await smtp.mail(self.sender)
                for address in recipients:
                    await smtp.rcpt(address)
                reply = await smtp.execute_command(b"DATA")
        except aiosmtplib.SMTPResponseException as error:
            raise self._refusal(error.code, error.message) from None
        except (aiosmtplib.SMTPException, OSError) as error:
            transient = isinstance(error, OSError) and not isinstance(error.__cause__ or error, ssl.SSLError)
            cause = self._quoted(error) or "it took too long"
            raise ToolError(f"The mail server cannot be used: {cause}", retryable=transient) from None
        if reply.code != 354 or smtp.protocol is None:
            raise self._refusal(reply.code, reply.message)
        return smtp.protocol

    async def _send_content(self, connection: aiosmtplib.protocol.SMTPProtocol, content: bytes) -> None:
        try:
            connection.write(re.sub(rb"(?m)^\.", b"..", content) + b".\r\n")
            reply = await connection.read_response(timeout=self.timeout)
        except (aiosmtplib.SMTPException, OSError):
            raise OutcomeUnknown("The mail was handed over, but the server did not say that it took it.") from None
        if 400 <= reply.code < 600:
            raise self._refusal(reply.code, reply.message)
        if reply.code != 250:
            raise OutcomeUnknown(f"The mail was handed over, and the server's reply ({reply.code}) makes no sense.")

    def _refusal(self, code: int, said: str) -> ToolError:
        return ToolError(f"The mail server refused: {code} {self._quoted(said)}", retryable=code < 500)

    def _quoted(self, said: object) -> str:
        return quoted(said, self._password())

    def _password(self) -> str | None:
        return self.password.get_secret_value() if self.password else None
