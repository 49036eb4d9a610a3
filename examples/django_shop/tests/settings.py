"""The real settings, with values that reach nothing. The `partners` fixture sets the addresses."""

import os

os.environ.update(
    SHOP_SECRET_KEY="test", SHOP_CARRIER_URL="", SHOP_WEBHOOK_URL="", SHOP_WEBHOOK_SECRET="test"
)

from config.settings import *  # noqa: F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
