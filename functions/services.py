"""Stand-ins for a shop's outside services. Each misbehaves in one way that real ones do."""

import time
from decimal import Decimal

from aws_lambda_powertools import Logger

logger = Logger(service="shop")


class CardDeclined(Exception):
    pass


class Mailer:
    def send(self, template: str, customer_id: int) -> None:
        logger.info("mail sent", template=template)

    def close(self) -> None:
        logger.debug("mail connection closed")


class Bank:
    """Declines any amount over 1,000."""

    def charge(self, amount: Decimal, idempotency_key: str) -> None:
        if amount > 1_000:
            raise CardDeclined("the amount is over the card's limit")
        logger.info("card charged")

    def refund(self, amount: Decimal, idempotency_key: str) -> None:
        logger.info("card refunded")


class Warehouse:
    """Drops the first connection for each order, and never answers for a carrier's label."""

    def reserve(self, order_id: int, attempt: int) -> None:
        if attempt == 1:
            raise ConnectionResetError("the warehouse dropped the connection")
        logger.info("stock reserved")

    def fetch_label(self, order_id: int) -> None:
        time.sleep(3_600)


def customers_to_bill() -> range:
    return range(1, 7)
