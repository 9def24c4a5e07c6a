"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "surecall_runs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("root_id", sa.Text, nullable=False),
        sa.Column("workflow_id", sa.Text, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("user", sa.Text, nullable=False),
        sa.Column("roles", sa.Text, nullable=False),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("salt", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double, nullable=False),
        sa.Column("audit_length", sa.Integer, nullable=False),
        sa.Column("audit_hash", sa.Text, nullable=False),
    )
    op.create_index("surecall_runs_by_root_id", "surecall_runs", ["root_id"])
    op.create_index("surecall_runs_by_started_at", "surecall_runs", ["started_at"])
    op.create_index("surecall_runs_by_workflow_id", "surecall_runs", ["workflow_id", "started_at"])
    op.create_table(
        "surecall_entries",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("parent_id", sa.Text, nullable=False),
        sa.Column("depth", sa.Integer, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_index("surecall_entries_by_run_id", "surecall_entries", ["run_id", "depth"])
    op.create_table(
        "surecall_messages",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("root_id", sa.Text, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("call_id", sa.Text, nullable=False),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("arguments", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("note", sa.Text, nullable=False),
        sa.Column("trusted", sa.Boolean, nullable=False),
        sa.Column("duration", sa.Double, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
    )
    op.create_index("surecall_messages_by_at", "surecall_messages", ["at"])
    op.create_index("surecall_messages_by_root_id", "surecall_messages", ["root_id", "at"])
    op.create_table(
        "surecall_artifacts",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_index("surecall_artifacts_by_run_id", "surecall_artifacts", ["run_id"])
    op.create_table(
        "surecall_effects",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("intent", sa.Text, nullable=False),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("root_id", sa.Text, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("turn", sa.Integer, nullable=False),
        sa.Column("call", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("token", sa.Text, nullable=False),
        sa.Column("fence", sa.Text, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("claimed_at", sa.Double, nullable=False),
        sa.Column("recorded_at", sa.Double, nullable=False),
        sa.Column("record", sa.Text, nullable=False),
    )
    op.create_index("surecall_effects_by_intent", "surecall_effects", ["intent"])
    op.create_index("surecall_effects_by_root_id", "surecall_effects", ["root_id"])
    op.create_table(
        "surecall_audit",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("call_id", sa.Text, nullable=False),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("data", sa.Text, nullable=False),
        sa.Column("once", sa.Text, nullable=False),
        sa.Column("hash", sa.Text, nullable=False),
    )
    op.create_table(
        "surecall_pending",
        sa.Column("call_id", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("workflow_id", sa.Text, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("user", sa.Text, nullable=False),
        sa.Column("execution", sa.Text, nullable=False),
        sa.Column("asked_at", sa.Double, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_index("surecall_pending_by_asked_at", "surecall_pending", ["asked_at"])
    op.create_index("surecall_pending_by_execution", "surecall_pending", ["execution"])
    op.create_index("surecall_pending_by_run_id", "surecall_pending", ["run_id"])
    op.create_table(
        "surecall_audiences",
        sa.Column("call_id", sa.Text, primary_key=True),
        sa.Column("audience", sa.Text, primary_key=True),
        sa.Column("barred", sa.Text, nullable=False),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("waits", sa.Boolean, nullable=False),
        sa.Column("asked_at", sa.Double, nullable=False),
    )
    op.create_index(
        "surecall_audiences_by_audience", "surecall_audiences", ["audience", "waits", "asked_at", "call_id", "barred"]
    )
    op.create_index("surecall_audiences_by_run_id", "surecall_audiences", ["run_id"])
    op.create_table(
        "surecall_accounts",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("roles", sa.Text, nullable=False),
    )
    op.create_table(
        "surecall_tokens",
        sa.Column("hash", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("is_session", sa.Boolean, nullable=False),
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    op.create_index("surecall_tokens_by_account", "surecall_tokens", ["account"])
    op.create_table(
        "surecall_rate_apis",
        sa.Column("api", sa.Text, primary_key=True),
        sa.Column("held_until", sa.Double, nullable=False),
        sa.Column("last_turn", sa.Double, nullable=False),
    )
    op.create_table(
        "surecall_rate_slots",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("api", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
    )
    op.create_index("surecall_rate_slots_by_api", "surecall_rate_slots", ["api", "at"])
    op.create_table(
        "surecall_rate_leases",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("api", sa.Text, nullable=False),
        sa.Column("until", sa.Double, nullable=False),
    )
    op.create_table(
        "surecall_drafts",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("at", sa.Double, primary_key=True),
        sa.Column("attempt", sa.Text, primary_key=True),
        sa.Column("text", sa.Text, nullable=False),
    )
