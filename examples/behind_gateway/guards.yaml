tools:
  payments:
    rate: 5/s
  payments/list_refunds:
    effect: read
  payments/refund:
    effect: dangerous
    approvers: finance
    key: order_id
    allow:
      currency: [EUR, USD]
    limits:
      - { name: refunds, sum: amount, most: 500, within: 1d }
