"""The limits of AWS, and the limits that Stoker sets in view of them."""

from stoker.model.times import DAY, HOUR, MINUTE

# SQS
MESSAGE_BYTES = 1024 * 1024
BATCH_ENTRIES = 10
MAX_DELAY = 15 * MINUTE
MAX_HIDE = 11 * HOUR  # SQS allows 12 hours, but counts them from the receive.
RETENTION = 14 * DAY

# A message stops waiting in its queue well before SQS would expire or dead-letter it.
MAX_AGE = RETENTION - DAY
MAX_RECEIVES = 20
MAX_FIFO_RECEIVES = 950

# A finished job is remembered for longer than any copy of its message can live.
MEMORY = RETENTION + DAY

PAYLOAD_BYTES = 64 * 1024 * 1024
ROW_BODY_BYTES = 32 * 1024
CONTEXT_BYTES = 8 * 1024
NESTING = 64
ID_LENGTH = 1024
WORKFLOW_NESTING = 16
CHAIN_LINKS = 1_000
BATCH_MEMBERS = 1_000_000
