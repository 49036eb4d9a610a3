"""Files that git ignores stay out of a build."""

import pytest

from stoker.deploy import sources
from stoker.model.errors import ConfigError
from tests.deploy.support import run, write

FILES = {
    "functions/app.py": "from config import local_settings",
    "config/settings.py": "",
    "config/local_settings.py": "PASSWORD = 'hunter2'",
}


@pytest.fixture
def root(tmp_path):
    write(tmp_path / "the shop", FILES)
    return tmp_path / "the shop"


def shipped(root, *include):
    return {path.name for path in sources.choose(root, list(include)).shipped} - {"app.py"}


@pytest.mark.parametrize(
    ("repository", "rules"),
    [
        (".", ".gitignore"),
        (".", "config/.gitignore"),
        (".", ".git/info/exclude"),
        ("..", "../.gitignore"),
        ("config", "config/.gitignore"),
        (None, ".gitignore"),
        (None, "config/.gitignore"),
    ],
)
def test_an_ignored_file_ships_only_if_it_is_named_in_full(root, repository, rules):
    if repository:
        run("git", "init", repository, cwd=root)
    (root / rules).write_text("local_*.py\n", encoding="utf-8-sig", newline="\r\n")

    assert shipped(root, "config/**/*.py") == {"settings.py"}
    assert shipped(root, "config/*.py", "./config/local_settings.py") > {"local_settings.py"}


def test_compiled_translations_ship_and_other_ignored_files_are_listed(root):
    names = ("config/es/django.mo", "config/contraseña.json", "functions/:keys.py")
    write(root, dict.fromkeys(names, "") | {".gitignore": "*.mo\n*.json\n*keys.py\n"})

    chosen = sources.choose(root, ["config/**/*"])

    assert "django.mo" in {path.name for path in chosen.shipped}
    assert set(map(str, chosen.ignored)) == set(names[1:])


def test_a_tracked_file_ships_though_a_rule_matches_it(root):
    write(root, {".gitignore": "*settings.py\n"})
    run("git", "init", cwd=root)
    run("git", "add", "--force", "config/settings.py", cwd=root)

    assert shipped(root, "config/*.py") == {"settings.py"}


def test_a_link_does_not_carry_an_ignored_file_in(root, tmp_path):
    write(root, {".gitignore": "local_settings.py\nprivate\n", "../vault/keys.py": ""})
    run("git", "init", cwd=root)
    (root / "functions/config").symlink_to("../config")
    (root / "functions/private").symlink_to(tmp_path / "vault")
    (root / "functions/alias.py").symlink_to("../config/local_settings.py")

    assert shipped(root) == {"settings.py"}


def test_a_project_in_an_ignored_folder_follows_its_own_rules(root, tmp_path):
    write(root, {"../.gitignore": "*\n", ".gitignore": "local_settings.py\n"})
    run("git", "init", cwd=tmp_path)

    assert shipped(root, "config/*.py") == {"settings.py"}


def test_git_is_needed_only_where_there_are_rules_to_apply(root, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert shipped(root, "config/*.py") == {"settings.py", "local_settings.py"}

    write(root, {".gitignore": "local_settings.py\n"})
    with pytest.raises(ConfigError, match="install git"):
        shipped(root, "config/*.py")
