"""The quotas of SQS and DynamoDB, and the limits that the AWS back end declares because of them."""

from stoker.backends.aws.queue_names import dead_queue_of
from stoker.backends.limits import DeadLettering, Limits
from stoker.model.times import DAY, HOUR, MINUTE

MESSAGE_BYTES = 1024 * 1024
BATCH_ENTRIES = 10
MAX_DELAY = 15 * MINUTE
RETENTION = 14 * DAY

# A job stops waiting in its message well before the redrive policy would make it a dead letter.
MAX_RECEIVES = 20
MAX_FIFO_RECEIVES = 950

LIMITS = Limits(
    retention=RETENTION + DAY,  # Longer than any copy of a job's message can exist.
    message_retention=RETENTION,
    delay=MAX_DELAY,
    hide=11 * HOUR,  # SQS allows 12 hours, but counts them from the receive.
    receives=MAX_RECEIVES,
    fifo_receives=MAX_FIFO_RECEIVES,
    batch_entries=BATCH_ENTRIES,
    message_bytes=MESSAGE_BYTES,
    row_bytes=32 * 1024,
    record_bytes=400 * 1024,
    keys_per_read=100,
    deduplicates=True,
    dead_letters=DeadLettering(
        dead_queue_of,
        "SQS gave up on the message, as no worker dealt with it. "
        "Look in the worker's logs for errors at import, throttling or missing permissions.",
    ),
)
