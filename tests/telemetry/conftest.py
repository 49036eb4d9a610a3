from tests.engine.conftest import app, jobs

__all__ = ["app", "jobs"]
