"""Finding a stack from its name, and talking to its services."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from stoker.backends.system import THREADS
from stoker.model.errors import ConfigError, StackError, StaleReceipt
from stoker.process.collector import gc_paused

if TYPE_CHECKING:
    from stoker.backends.aws.sdk import Clients

LOCAL = "local"
LOCAL_ENDPOINT = "http://127.0.0.1:4599"
LOCAL_REGION = "us-east-1"
LOCAL_KEY = "local"

CONNECT_TIMEOUT = 2
READ_TIMEOUT = 5
SDK_ATTEMPTS = 3

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9-]{2,63}")
_AWS_HOST = re.compile(r"(^|\.)(amazonaws\.[a-z.]+|aws|amazonwebservices\.[a-z.]+)\.?$")
_MISSING_QUEUE = ("QueueDoesNotExist", "NonExistentQueue")
_MISSING = ("ResourceNotFoundException", "NoSuchBucket", *_MISSING_QUEUE)
_POLICY_ADVICE = (
    "these credentials have the stack's policy for their role (ProducerPolicyArn to dispatch jobs)"
)
_BAD_CREDENTIALS = (
    "ExpiredToken",
    "UnrecognizedClient",
    "InvalidClientTokenId",
    "InvalidAccessKey",
)


class Stack:
    """A deployed or local stack: the names of its resources, and clients to reach them."""

    _maker: "Clients | None"

    def __init__(self, name: str, endpoint: str | None = None) -> None:
        """Without an endpoint, botocore's settings apply, including `AWS_ENDPOINT_URL`."""
        if not _NAME.fullmatch(name):
            raise ConfigError(
                f"{name!r} is not a valid stack name. Use 3 to 64 letters, digits and hyphens."
            )
        self.name = name
        self.endpoint = _local_endpoint(endpoint) if name == LOCAL else endpoint
        self._reset()

    def queue_name(self, queue: str) -> str:
        """SQS's name for one of the app's queues."""
        return f"{self.name}-{queue}"

    def queue_of(self, arn: str) -> str:
        """The app's name for the queue with this ARN."""
        return arn.rpartition(":")[2].removeprefix(f"{self.name}-")

    def client(self, service: str, read_timeout: float = READ_TIMEOUT) -> Any:
        """A cached client. Threads share it, but a forked child gets its own connections."""
        if self._pid != os.getpid():
            self._reset()
        if (client := self._clients.get((service, read_timeout))) is None:
            with self._lock, gc_paused():
                if (service, read_timeout) not in self._clients:
                    self._clients[service, read_timeout] = self._new_client(service, read_timeout)
                client = self._clients[service, read_timeout]
        return client

    def prepare(self, service: str) -> None:
        """Do as much of making a client as is safe in Lambda's init phase."""
        "localhost".encode("idna")  # Imports the codec, which opening a socket needs.
        is_snapshot = os.environ.get("AWS_LAMBDA_INITIALIZATION_TYPE") == "snap-start"
        if os.environ.get("AWS_ACCESS_KEY_ID") and not is_snapshot:
            self.client(service)
            return
        # Finding other credentials takes a request, and a snapshot must not keep them.
        with self._lock:
            self._maker = self._maker or self._new_maker()
            self._maker.load(service, self.endpoint)

    @contextmanager
    def calling(self, what: str) -> Iterator[None]:
        """Turn the SDK's errors into one plain sentence, which never quotes a request."""
        try:
            yield
        except Exception as error:
            cause = getattr(error, "cause", None) or error  # PynamoDB wraps botocore's errors.
            if not type(error).__module__.startswith(("botocore", "pynamodb", "urllib3")):
                raise
            raise self._explain(what, cause) from error

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._maker = None
        self._clients: dict[tuple[str, float], Any] = {}
        self._pid = os.getpid()

    def _new_client(self, service: str, read_timeout: float) -> Any:
        from botocore.config import Config
        from botocore.exceptions import NoCredentialsError

        self._maker = self._maker or self._new_maker()
        if not self._maker.has_credentials():  # A client made now would never look again.
            self._maker = None
            raise NoCredentialsError
        config = Config(
            connect_timeout=CONNECT_TIMEOUT,
            read_timeout=read_timeout,
            retries={"mode": "standard", "total_max_attempts": SDK_ATTEMPTS},
            max_pool_connections=THREADS,
            parameter_validation=False,
        )
        if self.name == LOCAL:
            config = config.merge(Config(proxies={}, s3={"addressing_style": "path"}))
        return self._maker.make(service, self.endpoint, config)

    def _new_maker(self) -> "Clients":
        from stoker.backends.aws.sdk import Clients, new_session

        if self.name == LOCAL:
            ignored = ("profile", "use_fips_endpoint", "use_dualstack_endpoint")
            session = new_session(dict.fromkeys(ignored, (None, None, None, None)))
            session.set_credentials(LOCAL_KEY, LOCAL_KEY)
            session.set_config_variable("region", LOCAL_REGION)
        else:
            session = new_session({})
            # botocore reads only AWS_DEFAULT_REGION, while every other SDK reads AWS_REGION.
            if region := os.environ.get("AWS_REGION"):
                session.set_config_variable("region", region)
        return Clients(session)

    def _explain(self, what: str, error: BaseException) -> StackError:
        from botocore import exceptions

        if isinstance(error, exceptions.ClientError):
            return self._explain_answer(what, error.response.get("Error", {}))
        match error:
            case exceptions.NoRegionError():
                return StackError("No AWS region is set: set AWS_REGION, or choose a profile.")
            case exceptions.NoCredentialsError():
                return StackError("No AWS credentials were found: sign in, or set AWS_PROFILE.")
            case exceptions.ConnectionError() if self.name == LOCAL:
                return StackError(
                    f"No local stack is running at {self.endpoint}: start one with `stoker dev`."
                )
        return StackError(f"Could not reach {what} of the stack {self.name!r}: {error}")

    def _explain_answer(self, what: str, error: Any) -> StackError:
        code, text = str(error.get("Code")), str(error.get("Message"))
        if code.endswith(_MISSING_QUEUE) and self.name != LOCAL:
            return StackError(
                f"Could not find {what} of the stack {self.name!r}: check the stack's name, the "
                "region and the account. SQS gives the same answer to a caller without permission, "
                f"so also check that {_POLICY_ADVICE}, and that the policy lists this queue."
            )
        if code.endswith(_MISSING):
            return StackError(
                f"Could not find {what} of the stack {self.name!r}: "
                "check the stack's name, the region and the account."
            )
        if code.startswith(_BAD_CREDENTIALS):
            return StackError(f"AWS does not accept these credentials ({code}): sign in again.")
        if code.endswith(("ReceiptHandleIsInvalid", "MessageNotInflight")) or (
            "receipthandle" in text.lower().replace(" ", "")
        ):
            return StaleReceipt("SQS does not know this delivery's receipt handle.")
        is_denied = "AccessDenied" in code
        detail = f": {text.rstrip('.')}. Check that {_POLICY_ADVICE}." if is_denied else "."
        return StackError(f"AWS answered {code} for {what} of the stack {self.name!r}{detail}")


def _local_endpoint(given: str | None) -> str:
    endpoint = given or os.environ.get("AWS_ENDPOINT_URL") or LOCAL_ENDPOINT
    if _AWS_HOST.search(urlsplit(endpoint).hostname or ""):
        raise ConfigError(f"The stack 'local' never talks to AWS, but its endpoint is {endpoint}.")
    return endpoint
