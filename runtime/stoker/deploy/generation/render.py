"""The text of a template, as it is without the user's edits."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from stoker.deploy.generation.layout import Layout
from stoker.deploy.settings import IMAGE_CONTEXT, Settings, arn_of

FILES = Path(__file__).with_name("files")


def render(layout: Layout, settings: Settings) -> str:
    """Return the text of template.yaml."""
    environment = Environment(
        loader=FileSystemLoader(FILES),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    secrets = settings.secrets
    return environment.get_template("template.yaml.jinja").render(
        queues=layout.queues,
        workers=layout.workers,
        has_dead_fifo=layout.has_dead_fifo,
        is_image=settings.is_image,
        image_context=IMAGE_CONTEXT,
        secrets=[str(it) for it in secrets],
        arns={
            store: list(dict.fromkeys(arn_of(it) for it in secrets if it.store == store))
            for store in ("secretsmanager", "ssm")
        },
    )
