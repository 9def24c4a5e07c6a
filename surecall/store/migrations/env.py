"""Alembic runs this, on the connection and in the transaction that `Store.open` holds."""

from alembic import context

from surecall.store.tables import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
