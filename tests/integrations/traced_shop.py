"""An app whose spans reach a file only when they are flushed."""

import os
import time
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

from stoker import App, Retry

SPANS = Path(os.environ["SPANS"])
exporter = ConsoleSpanExporter(
    out=SPANS.open("a"), formatter=lambda span: span.to_json(indent=None) + "\n"
)
provider = TracerProvider(shutdown_on_exit=False)
provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=3_600_000))
trace.set_tracer_provider(provider)

app = App(retry=Retry(tries=1))


@app.job
def quick() -> None: ...


@app.job(timeout=0.2)
def stall() -> None:
    time.sleep(60)
