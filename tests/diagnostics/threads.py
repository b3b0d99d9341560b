"""Concurrent blocking, status queries and profiling lose no call and report no false deadlock."""
# test: threaded

import re
import subprocess

from scenario_setup import SCENARIOS

# isort: split
from harness import start_mpiexec

job = start_mpiexec("--profile", "-n", "2", SCENARIOS, "communicating_threads")
while job.poll() is None:
    subprocess.run(["tutti", "status", str(job.pid)], capture_output=True, timeout=40)
table = job.stderr.read()
assert job.returncode == 0 and re.search(r"MPI_Sendrecv_replace +160 ", table), table
