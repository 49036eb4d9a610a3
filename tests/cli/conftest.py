from tests.support.operations import app, broken, flaky, note, ran, site, stoker

__all__ = ["app", "broken", "flaky", "note", "ran", "site", "stoker"]
