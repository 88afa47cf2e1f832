# Trade customers get only what staging has proved, and only once someone agrees.
environment:
  name: wholesale
  type: production
  approvals:
    minimum: 1
    timeout: 8h
