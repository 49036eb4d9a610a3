"""The project's Lambda functions, as its template describes them."""

from typing import Self

from msgspec import Struct

from stoker.api.loading import project
from stoker.backends.aws.stack import LOCAL, LOCAL_REGION
from stoker.deploy.template import SCHEDULER, NotATemplate, Template
from stoker.model.errors import ConfigError

ACCOUNT = "123456789012"


class Function(Struct, frozen=True):
    """A Lambda function, with its time limit in seconds."""

    name: str
    timeout: int
    handler: str | None = None
    """As `module.attribute`. None for Stoker's own handler, with its defaults."""


class Functions(Struct, frozen=True):
    """The functions that run an app: one for each queue, and the scheduler."""

    app: str
    workers: dict[str, Function] = {}
    scheduler: Function = Function(SCHEDULER, 180)

    @classmethod
    def of(cls, app: str) -> Self:
        """Read the functions from the project's template.yaml, if it has one."""
        root, settings = project()
        if not (path := root / "template.yaml").is_file():
            return cls(app)
        try:
            template = Template(path)
        except NotATemplate:
            return cls(app)
        # The template's handlers would run the project's app, whichever one was asked for.
        is_projects = app.removesuffix(":app") == str(settings.get("app")).removesuffix(":app")

        def function(name: str) -> Function:
            declared = template.function(name)
            if declared.timeout is None:
                raise ConfigError(
                    f"template.yaml: the Timeout of {name} must be a number, "
                    "or a parameter with a default, for it to run here."
                )
            module = str(declared.handler).rpartition(".")[0].replace(".", "/")
            is_usable = is_projects and (root / f"{module}.py").is_file()
            return Function(name, declared.timeout, declared.handler if is_usable else None)

        names = template.resources("AWS::Serverless::Function")
        workers = {queue: function(name) for name in names for queue in template.queues_of(name)}
        return cls(app, workers, function(SCHEDULER)) if SCHEDULER in names else cls(app, workers)

    def worker(self, queue: str) -> Function:
        """Return the function that consumes a queue."""
        return self.workers.get(queue, Function("Worker", 900))


def queue_arn(queue: str) -> str:
    """Return the ARN of one of the local stack's queues."""
    return f"arn:aws:sqs:{LOCAL_REGION}:{ACCOUNT}:{LOCAL}-{queue}"
