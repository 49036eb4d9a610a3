from tests.support.operations import app, broken, flaky, note, ran, site, stoker
from tests.workers.supervised import plant

__all__ = ["app", "broken", "flaky", "note", "plant", "ran", "site", "stoker"]
