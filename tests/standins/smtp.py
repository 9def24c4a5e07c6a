"""A real SMTP server (aiosmtpd) that demands TLS and a login, with faults on request."""

import asyncio
import contextlib
import email
import email.policy
import ssl

import trustme
from aiosmtpd.smtp import SMTP, AuthResult

PASSWORD = "mail-pa55word"
DROP = "close the connection with no reply"


class MailServer:
    """`faults` maps a recipient, or `DATA` for the reply to the final dot, to `DROP` or a reply. Each is used once."""

    def __init__(self):
        self.faults = {}
        self.messages = []
        self.recipients = []

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return self._reply(server, self.faults.pop(address, "250 OK"))

    async def handle_DATA(self, server, session, envelope):
        reply = self.faults.pop("DATA", "250 OK")
        if not reply.startswith(("4", "5")):
            self.messages.append(email.message_from_bytes(envelope.original_content, policy=email.policy.default))
            self.recipients.append(envelope.rcpt_tos)
        return self._reply(server, reply)

    async def handle_QUIT(self, server, session, envelope):
        return self._reply(server, self.faults.pop("QUIT", "221 Bye"))

    def _reply(self, server, reply):
        if reply is DROP:
            server.transport.abort()
        return reply

    @contextlib.asynccontextmanager
    async def listening(self, folder, security="starttls"):
        """Yields the settings that point to it."""
        authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.cert_pem.write_to_path(folder / "ca.pem")

        def session():
            return SMTP(
                self,
                hostname="localhost",
                tls_context=context if security == "starttls" else None,
                require_starttls=security == "starttls",
                auth_require_tls=security == "starttls",
                auth_required=security == "starttls",
                authenticator=lambda *call: AuthResult(success=call[-1].password == PASSWORD.encode(), handled=False),
            )

        loop = asyncio.get_running_loop()
        server = await loop.create_server(session, "127.0.0.1", 0, ssl=context if security == "tls" else None)
        with contextlib.closing(server):
            yield {
                "host": "127.0.0.1",
                "port": server.sockets[0].getsockname()[1],
                "security": security,
                "ca_file": folder / "ca.pem",
                "username": "assistant",
                "password": PASSWORD,
                "sender": "assistant@shop.example",
                "domains": ["shop.example"],
                "notify": ["admin@shop.example", "oncall@shop.example"],
            }
