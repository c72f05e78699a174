"""What several test files need: R's reference values, and the folder beside the repository."""

import json
from functools import cache
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SHARED = HERE.parent.parent / "shared"


@cache
def reference(name):
    return json.loads((HERE / "reference" / f"{name}.json").read_text(encoding="utf-8"))


def shared_file(relative):
    """A file whose licence keeps it out of the repository. The test skips without it."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"needs ../shared/{relative}")
    return path
