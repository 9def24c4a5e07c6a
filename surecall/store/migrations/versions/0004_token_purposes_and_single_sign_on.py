"""A purpose for each token, and accounts whose roles come from an OpenID provider."""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("surecall_tokens", Column("purpose", Text, nullable=False, server_default="person"))
    for name in ("subject", "refresh_token"):
        op.add_column("surecall_accounts", Column(name, Text, nullable=False, server_default=""))
    for name in ("roles_until", "renew_at"):
        op.add_column("surecall_accounts", Column(name, Double, nullable=False, server_default="0"))
