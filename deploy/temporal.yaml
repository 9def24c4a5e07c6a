# Temporal's dynamic configuration.

# The server would otherwise report its version and cluster id to its makers.
frontend.enableServerVersionCheck:
  - value: false

# The width of the id columns in the SQL schema.
limit.maxIDLength:
  - value: 255
