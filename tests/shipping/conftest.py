from tests.models.fixtures import *  # noqa: F403
