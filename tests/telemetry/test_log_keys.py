"""A key that a job appends to a Powertools logger stays with that job."""

import json
import logging
from io import StringIO
from uuid import uuid4

import pytest
from aws_lambda_powertools import Logger
from aws_lambda_powertools.logging.formatter import LambdaPowertoolsFormatter


@pytest.mark.parametrize("own_formatter", [False, True])
@pytest.mark.parametrize("existing", ["{}", "{}.jobs"])
def test_no_key_leaks_from_a_logger_whose_name_was_already_known(
    app, jobs, existing, own_formatter
):
    service, lines = f"shop-{uuid4()}", StringIO()
    logging.getLogger(existing.format(service))

    @app.job
    def work(tenant: str | None) -> None:
        formatter = LambdaPowertoolsFormatter() if own_formatter else None
        logger = Logger(service=service, stream=lines, logger_formatter=formatter)
        if tenant:
            logger.append_keys(tenant=tenant)
        logger.info("hello")

    work.dispatch("acme")
    work.dispatch(None)
    jobs.drain()
    logged = [json.loads(line) for line in lines.getvalue().splitlines()]
    assert [(it["service"], it.get("tenant")) for it in logged] == [
        (service, "acme"),
        (service, None),
    ]
