"""The pytest fixtures."""

from collections.abc import Iterator

import pytest

from stoker.api.app import App
from stoker.api.loading import load_app
from stoker.testing.driver import Harness, harness


@pytest.fixture
def stoker_app(request: pytest.FixtureRequest) -> App:
    """The app that STOKER_APP or pyproject.toml names. Override this fixture to choose another."""
    return load_app(start=request.config.rootpath)


@pytest.fixture
def jobs(stoker_app: App) -> Iterator[Harness]:
    """A `Harness` connected to the app for the length of the test."""
    with harness(stoker_app) as running:
        yield running
