"""Working out what an existing project lacks."""

from pathlib import Path

from msgspec import Struct

from stoker.deploy import starter
from stoker.deploy.dependencies import PINS
from stoker.deploy.existing.django import Site
from stoker.deploy.existing.draft import Draft
from stoker.deploy.existing.layout import Layout
from stoker.deploy.existing.manifest import Manifest
from stoker.deploy.generation.project import OTHER_TEMPLATES, TEMPLATE, new_files
from stoker.deploy.settings import IMAGE_CONTEXT
from stoker.deploy.target import PYTHON
from stoker.model.errors import Refused

APP = "functions/app.py"

_HANDLERS = ("functions/worker.py", "functions/scheduler.py")
_SHARED = ("functions/__init__.py", *_HANDLERS, "sam-local.json", "samconfig.toml")
_OTHER_STACKS = (*OTHER_TEMPLATES, "samconfig.yaml", "samconfig.yml")

_NEW_APP = '''\
"""Background jobs. Define them here with `@app.job`, or import the modules that do."""

from stoker import App

app = App(queues=["default"])  # After changing these, run `stoker template`.
'''

_IMPORTED_APP = '''\
"""What the functions and the `stoker` command load. Other code imports {module}."""

from {module} import {name}

__all__ = ["app"]
'''


class Adoption(Struct, frozen=True):
    """The changes that add Stoker to a project, and what the user does next."""

    draft: Draft
    commands: list[str]


def plan(root: Path, source: str) -> Adoption:
    """Work out the changes, and write nothing. `source` is the URL to install Stoker from."""
    draft, layout = Draft(root), Layout.find(root)
    manifest = Manifest(draft)
    reference = manifest.get("tool", "stoker", "app")
    _refuse_conflicts(draft, has_app=reference is not None)
    python = manifest.choose_python()
    name = starter.stack_name(manifest.name or root.resolve().name)
    has_app = reference is not None or draft.exists(APP)
    site = Site.read(draft, layout.manage) if layout.manage else None

    if reference not in (None, "functions.app:app", "functions.app"):
        draft.create(APP, _importing(str(reference)))
    elif site and (not draft.exists(APP) or site.package in draft.read(APP)):
        site.set_up(draft)
    elif not draft.exists(APP):
        draft.notes.append(f"Define jobs in {_add_app(draft, layout, name)}.")

    _add_functions(draft, name)
    commands = [manifest.add_stoker(source, is_django=site is not None)]
    _add_settings(manifest, layout)
    if has_app and not draft.exists(TEMPLATE):
        commands.append("stoker template")  # Only the app knows its queues.
    elif not draft.exists(TEMPLATE):
        _add_template(draft, python, site)
    if manifest.mentions("sqlalchemy") and not has_app:
        draft.notes.append(
            "For a dispatch to wait for SQLAlchemy's commit, call `install(app, Session)` from "
            "stoker.integrations.sqlalchemy, where the app is defined."
        )
    if not draft.exists(PINS):
        commands.append("stoker build --pin")
    return Adoption(draft, [*commands, "sam build"])


def _refuse_conflicts(draft: Draft, *, has_app: bool) -> None:
    """Another stack's samconfig.toml would deploy Stoker's template over that stack."""
    if has_app and "functions.worker.handler" in draft.read(TEMPLATE):
        return  # The stack is Stoker's, and its files may have been edited.
    marks = dict.fromkeys((*_HANDLERS, "functions/Makefile", TEMPLATE), "stoker")
    marks["samconfig.toml"] = "sam-local.json"
    if not has_app:
        marks[APP] = "stoker"
    conflicts = [
        path for path, mark in marks.items() if draft.exists(path) and mark not in draft.read(path)
    ]
    conflicts += filter(draft.exists, _OTHER_STACKS)
    if draft.exists(PINS) and not draft.exists(APP):  # `stoker build --pin` would overwrite it.
        conflicts.append(PINS)
    if conflicts:
        raise Refused(
            f"Nothing was written, as Stoker needs the place of {', '.join(conflicts)}. Move "
            "what is there, and run this again. You can then copy your own SAM resources into "
            f"{TEMPLATE}, which keeps them."
        )


def _add_app(draft: Draft, layout: Layout, name: str) -> Path:
    """Write the app where the project's own code can import it, and return that file."""
    packages = [path for path in layout.code if not path.suffix]
    if layout.pythonpath == Path() or not packages:
        draft.create(APP, _NEW_APP)
        return Path(APP)
    # An installed package cannot import functions/, which is outside it.
    named = [path for path in packages if starter.stack_name(path.name) == name]
    home = [*named, *packages][0] / "background.py"
    module = ".".join(home.relative_to(layout.pythonpath).with_suffix("").parts)
    if draft.exists(home.with_suffix("")) or "stoker" not in (draft.read(home) or "stoker"):
        raise Refused(f"Nothing was written, as {module} is taken. Rename that module.")
    draft.create(home, _NEW_APP)
    draft.create(APP, _importing(module))
    return home


def _importing(reference: str) -> str:
    module, _, name = reference.strip().partition(":")
    return _IMPORTED_APP.format(
        module=module, name="app" if name in ("", "app") else f"{name} as app"
    )


def _add_functions(draft: Draft, name: str) -> None:
    # The project's own name may be that of a stack which it already has.
    stem = name[: starter.NAME_LENGTH - len("-jobs")].rstrip("-")
    files = starter.scaffold(name if "jobs" in name.split("-") else f"{stem}-jobs")
    for path in _SHARED:
        draft.create(path, files[path])
    # The project's own `make install`, if it has one, could do anything.
    failing = '{ echo "Activate the environment that has stoker[cli]."; false; }'
    makefile = files["functions/Makefile"].replace("$(MAKE) install", failing)
    draft.create("functions/Makefile", makefile)
    for folder in (".aws-sam", IMAGE_CONTEXT):
        if folder not in draft.read(".gitignore"):
            draft.append(".gitignore", f"{folder}/")


def _add_settings(manifest: Manifest, layout: Layout) -> None:
    settings: dict[str, object] = {"app": "functions.app:app"}
    if layout.pythonpath != Path():
        settings["pythonpath"] = layout.pythonpath.as_posix()
    if layout.manage:
        settings["django"] = True
    for key, value in (settings | {"include": layout.include}).items():
        manifest.set_default("tool", "stoker", key, value=value)


def _add_template(draft: Draft, python: str, site: Site | None) -> None:
    """What differs from a new project's template counts as an edit, and so is kept."""
    files = new_files()
    template = files[TEMPLATE].replace(f"Runtime: python{PYTHON}", f"Runtime: python{python}")
    if site and site.deployed_settings != site.settings:
        line = "        STOKER_BUCKET: !Ref Payloads\n"
        settings = f"        DJANGO_SETTINGS_MODULE: {site.deployed_settings}\n"
        template = template.replace(line, line + settings, 1)
    for path, text in (files | {TEMPLATE: template}).items():
        draft.create(path, text)
