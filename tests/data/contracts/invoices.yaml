# What billing promises about its invoices. The tests post them to /ingest/invoices.
name: invoices
version: 1.0.0
owner: billing@example.com
table: lake.billing.invoices
key: [invoice_id]

service_levels:
  freshness: 15m
  max_quarantined: 0.001

schema:
  type: object
  required: [invoice_id, customer_id, amount_cents, currency, issued_at, status]
  properties:
    invoice_id:
      type: string
      pattern: "^inv_[0-9]{8}$"
    customer_id:
      type: string
      format: uuid
      description: The customer who has to pay
    amount_cents:
      type: integer
      minimum: 0
      maximum: 1000000000
    currency:
      type: string
      enum: [USD, EUR, GBP]
    issued_at:
      type: string
      format: date-time
    status:
      type: string
      enum: [draft, issued, paid, void]
    note:
      type: [string, "null"]

invariants:
  paid_invoices_have_an_amount: status <> 'paid' OR amount_cents > 0

# A policy's `autonomy.ingest` can only lower these.
healing:
  additive: autonomous
  rename: act_and_report
  type: act_and_report
  hierarchy: act_and_report
  semantic: act_with_approval
  destructive: suggest
  undo_window: 4h
