"""Locates the scenario program and the harness, and changes to a temporary directory."""

import os
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "programs"))

SCENARIOS = os.environ["TEST_HELPERS"] + "/scenarios"
WORK_DIRECTORY = tempfile.TemporaryDirectory()
os.chdir(WORK_DIRECTORY.name)


def make_host_environment(host_count):
    return {"TUTTI_PRETEND_HOSTS": str(host_count), "TUTTI_PRETEND_PLACEMENT": "cyclic"}
