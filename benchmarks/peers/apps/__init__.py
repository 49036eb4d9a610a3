"""The same no-op job in each queue's own terms.

A module has `migrate()` and `send(n)`, and `send_many(numbers)` if its queue can enqueue in bulk.
"""

import os

URL = os.environ["BENCHMARK_URL"]
