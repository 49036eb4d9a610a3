"""The steps of docs/django.md, taken as written in a project fresh from startproject."""

import os
import sys
from pathlib import Path

from tests.deploy.support import ROOT, run
from tests.support.manual import BLOCK, save_example


def test_the_guide_leads_to_a_tested_job_and_a_worker(tmp_path):
    def shell(script):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = run("sh", "-ec", script, cwd=tmp_path, PATH=path)
        return done.stdout + done.stderr

    (_, _, models), *steps = BLOCK.findall((ROOT / "docs/django.md").read_text())
    shell("python -m django startproject mysite . && python manage.py startapp shop")
    save_example(tmp_path, '# Add to mysite/settings.py\nINSTALLED_APPS += ["shop"]\n')
    save_example(tmp_path, models)
    shell("python manage.py makemigrations shop")

    printed = []
    for _, language, code in steps:
        if language == "python":
            save_example(tmp_path, code)
        else:
            printed.append(shell(code))

    _, tested, worked = printed
    assert "Ran 1 test" in tested
    assert any({"clear_sessions", "succeeded"} <= set(it.split()) for it in worked.splitlines())
