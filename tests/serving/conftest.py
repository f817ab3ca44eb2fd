"""These tests make their traffic through the app, so they share its fixtures."""

from tests.server.conftest import *  # noqa: F403
from tests.server.conftest import _no_settings_from_outside  # noqa: F401
