"""Runs one small round of mixed.c, and classifies its outcome."""

import ctypes
import os
import random
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

BUILD = Path(os.environ.get("TEST_PREFIX", "build")).resolve()
HELPERS = BUILD / "tests/faults"
SEED = int(os.environ.get("TEST_SEED", "1"))
RANK_COUNT = 3
TIMEOUT_SECONDS = 20
TRANSPORTS = {
    "shm": {"TUTTI_PRETEND_HOSTS": "0"},
    "tcp": {"TUTTI_PRETEND_HOSTS": "2", "TUTTI_NETWORK": "tcp", "TUTTI_INTERFACE": "lo"},
}

PR_SET_CHILD_SUBREAPER = 36
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Adopt orphaned processes.


def make_generator(*keys):
    return random.Random(repr((SEED, *keys)))


def list_children(process):
    try:
        listing = Path(f"/proc/{process}/task/{process}/children").read_text()
    except OSError:
        return []
    return [int(word) for word in listing.split()]


def reap_orphans():
    """Return whether all orphans exited before the timeout."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while orphans := list_children(os.getpid()):
        for orphan in orphans:
            if time.monotonic() > deadline:
                os.kill(orphan, signal.SIGKILL)
            os.waitpid(orphan, os.WNOHANG)
        time.sleep(0.001)
    return time.monotonic() <= deadline


class Job:
    def __init__(self, transport, **variables):
        self.directory = tempfile.TemporaryDirectory()
        self.process = subprocess.Popen(
            [BUILD / "bin/mpiexec", "-n", str(RANK_COUNT), HELPERS / "mixed", "0", "1"],
            cwd=self.directory.name,
            env=os.environ | TRANSPORTS[transport] | {"TMPDIR": self.directory.name} | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )

    def finish(self):
        """Wait for the job, and return its fault, or None if it succeeded or aborted cleanly."""
        try:
            self.output, self.errors = self.process.communicate(timeout=TIMEOUT_SECONDS)
            has_hung = False
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.output, self.errors = self.process.communicate()
            has_hung = True
        self.status = self.process.returncode
        have_orphans_exited = reap_orphans()
        with self.directory as directory:
            # The application's file remains if it is killed before closing it.
            files = [
                name for name in os.listdir(directory) if not re.fullmatch(r"mixed-\d+-0", name)
            ]
        if has_hung or "deadlock" in self.errors:
            return "hang"
        if self.status < 0 or re.search("SIG(SEGV|ABRT|BUS|ILL|FPE)", self.errors):
            return "crash"
        if re.search(r"(workload\.h|mixed\.c):\d+:", self.errors):
            return "wrong result"
        if not have_orphans_exited or files:
            return f"left {files or 'a process'}"
        return "silent failure" if self.status and "tutti: " not in self.errors else None
