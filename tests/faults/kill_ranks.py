"""kill_ranks.py COUNT [FIRST]: whenever a rank is killed, the job ends and names it.

Prints the latency without asserting on it.
"""
# test: arg=12 unsanitized

import os
import re
import select
import signal
import sys
import time
from pathlib import Path

from harness import TRANSPORTS, Job, list_children, make_generator


def read_proc_file(process, name):
    try:
        return Path(f"/proc/{process}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def find_rank_processes(process):
    for child in list_children(process):
        if read_proc_file(child, "comm") == "mixed\n":
            yield child
        else:
            yield from find_rank_processes(child)


def stop_process(process):
    """Return whether `process` stopped; one that is already exiting does not."""
    try:
        os.kill(process, signal.SIGSTOP)
    except ProcessLookupError:
        return False
    while (state := read_proc_file(process, "stat").rpartition(") ")[2][:1]) not in "TZX":
        time.sleep(0.0001)
    return state == "T"


def kill_random_rank(transport, phase, duration, random):
    """Return the seconds from the kill to the job's end, or None if the job finished first."""
    job = Job(transport)
    if phase == "finalize":
        select.select([job.process.stdout], [], [])
    elif phase == "work":
        time.sleep(random.uniform(0, duration))
    while not (ranks := list(find_rank_processes(job.process.pid))) and job.process.poll() is None:
        time.sleep(0.0001)
    if random.random() < 0.5:
        time.sleep(random.uniform(0, 0.001))
    victim = random.choice(ranks) if ranks else None
    if not victim or not stop_process(victim):
        assert not job.finish() and job.status == 0, job.errors
        return None
    rank = (
        re.search(r"TUTTI_RANK=(\d+)|$", read_proc_file(victim, "environ"))[1] or r"\d+"
    )  # in execve
    start = time.monotonic()
    os.kill(victim, signal.SIGKILL)
    fault = job.finish()
    seconds = time.monotonic() - start
    assert not fault and job.status == 128 + signal.SIGKILL, (fault, job.status, job.errors)
    assert re.search(f"tutti: rank {rank}\\b.*: killed by SIGKILL.*\n$", job.errors), (
        rank,
        job.errors,
    )
    return seconds


def measure_duration(transport):
    start = time.monotonic()
    job = Job(transport)
    assert not job.finish() and job.status == 0, job.errors
    return time.monotonic() - start


def main(count, first=0):
    durations = {transport: measure_duration(transport) for transport in TRANSPORTS}
    times = []
    for number in range(first, first + count):
        random = make_generator(number)
        transport = list(TRANSPORTS)[number % 2]
        phase = ["start", "work", "work", "finalize"][number // 2 % 4]
        attempts = (
            kill_random_rank(transport, phase, durations[transport], random) for _ in range(100)
        )
        times.append((next(filter(None, attempts)), f"round {number}, {transport}, {phase}"))
    times.sort()
    for quantile in (0.5, 0.9, 0.99, 1):
        seconds, name = times[round(quantile * (count - 1))]
        print(f"{quantile:.0%} of {count} jobs ended within {seconds * 1000:.1f} ms ({name})")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
