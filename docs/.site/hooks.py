"""MkDocs hooks that let one set of Markdown files serve the repository and the site.

The README becomes the home page. A file outside docs/ that a page links to becomes a page too,
so that relative links work in both places. The tables in api.md are followed by their docstrings.
"""

import os
import re
from pathlib import Path

from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
CODE_OR_LINK = re.compile(r"^(`{3,}).*?^\1$|\]\((?![a-z]+:)([^)#\s]+)", re.M | re.S)
API_TABLE = re.compile(r"(?:^\|.*\n)+", re.M)
API_ROW = re.compile(r"^\| \[`(stoker[\w.]+)`\]\([^)]+\)", re.M)
NOT_SEARCHED = "---\nsearch:\n  exclude: true\n---\n"


def on_files(files, config):
    """Add every file that the pages lead to, and point the links at the site's copies."""
    pending, done = [ROOT / "README.md", *DOCS.glob("*.md")], set()
    while pending:
        if (path := pending.pop()) in done:
            continue
        done.add(path)
        uri = uri_of(path)
        if original := files.get_file_from_path(uri):
            files.remove(original)
        listed = uri.count("/") == 0
        inclusion = InclusionLevel.INCLUDED if listed else InclusionLevel.NOT_IN_NAV
        text, targets = relinked(markdown_of(path), path)
        files.append(File.generated(config, uri, content=text, inclusion=inclusion))
        pending += [target for target in targets if DOCS not in target.parents]
    return files


def uri_of(path):
    """Where a file or a folder of the repository is on the site."""
    if DOCS in path.parents:
        return path.relative_to(DOCS).as_posix()
    if path == ROOT / "README.md":
        return "index.md"
    name = path.relative_to(ROOT).as_posix()
    if path.is_dir():
        return f"repository/{name}/index.md"
    return f"repository/{name}" if path.suffix == ".md" else f"repository/{name}.md"


def markdown_of(path):
    """A page as it is written, a listing of a folder, or a source file in a code block."""
    title = f"{NOT_SEARCHED}# `{path.relative_to(ROOT)}`\n\n"
    if path.is_dir():
        names = sorted(it.name for it in path.iterdir() if it.is_file())
        return title + "".join(f"- [`{name}`]({name})\n" for name in names)
    text = path.read_text()
    if path.suffix != ".md":
        return f"{title}`````{path.suffix[1:]}\n{text}\n`````\n"
    return API_TABLE.sub(with_docstrings, text) if path == DOCS / "api.md" else text


def with_docstrings(table):
    """Follow a table of names with their docstrings, and link its rows to those."""
    directives = "".join(f"\n::: {name}\n" for name in API_ROW.findall(table[0]))
    return API_ROW.sub(r"| [`\1`][\1]", table[0]) + directives


def relinked(text, path):
    """Return a page with its relative links rewritten for the site, and what they lead to."""
    targets = []

    def rewrite(found):
        if not found[2]:
            return found[0]
        target = ((path if path.is_dir() else path.parent) / found[2]).resolve()
        if not target.exists() or ROOT not in target.parents:
            raise PluginError(f"{path} links to {found[2]}, which is not in the repository.")
        if (target / "README.md").exists():
            target /= "README.md"
        targets.append(target)
        return "](" + os.path.relpath(uri_of(target), Path(uri_of(path)).parent)

    return CODE_OR_LINK.sub(rewrite, text), targets
