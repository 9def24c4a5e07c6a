# Temporal's dynamic configuration.

# The server would otherwise report its version and cluster id to its makers.
frontend.enableServerVersionCheck:
  - value: false

# The width of the id columns in the SQL schema.
limit.maxIDLength:
  - value: 255

# Tenants take turns at the workers, so that one tenant's burst does not hold up the others.
matching.enableFairness:
  - value: true
