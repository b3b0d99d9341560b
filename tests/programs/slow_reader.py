"""Lines stay whole while the reader of mpiexec's output pauses."""

# test: timeout=120
import collections
import subprocess
import sys
import time

from harness import run_tests, start_mpiexec

# Writes in blocks that end inside lines, as a fully buffered stream does.
WRITER = """
import os, sys
length, count, descriptor = map(int, sys.argv[1:])
data = (os.environb[b"TUTTI_RANK"] * length + b"\\n") * count
with open(descriptor, "wb", buffering=0) as stream:
    for offset in range(0, len(data), 8191):
        stream.write(data[offset : offset + 8191])
"""


def check_lines(options, line_length, line_count, descriptor=1, label=""):
    writer = [sys.executable, "-Sc", WRITER, str(line_length), str(line_count), str(descriptor)]
    job = subprocess.Popen(
        ["mpiexec", "-n", "3", *options, *writer],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    output = job.stdout.read(1)
    time.sleep(2)
    output += job.stdout.read()
    expected = {label.format(rank) + str(rank) * line_length: line_count for rank in range(3)}
    assert job.wait(20) == 0
    assert collections.Counter(output.decode().splitlines()) == expected, options


def test_short_lines():
    check_lines([], 40, 50_000)


def test_labels_on_standard_error():
    check_lines(["--label"], 40, 50_000, descriptor=2, label="[{}] ")


def test_long_lines():
    check_lines([], 20_000_000, 1)


def test_short_pauses_do_not_accumulate():
    """The pauses within rank 0's line total 3 s, but each is far below the 1 s idle limit."""
    script = "for i in $(seq 15); do printf %08000d 0; sleep 0.2; done; echo"
    job = start_mpiexec("-n", "1", "sh", "-c", script, ":", "sh", "-c", "sleep 0.5; echo other")
    assert sorted(job.communicate()[0].splitlines()) == ["0" * 120_000, "other"]


def test_remote_hosts():
    check_lines(["--launcher-exec", "sh -c eval${IFS}$1", "-host", "a,b"], 300_000, 10)


def test_filter_outlives_rank():
    """The filter writes after its rank has exited, when the backlog is already full."""
    script = "(sleep 0.1; head -c 500000 /dev/zero) & sleep 0.05"
    flood = ["-n", "1", "sh", "-c", "yes | head -c 1200000"]
    job = start_mpiexec(*flood, ":", "-n", "1", "sh", "-c", script)
    time.sleep(2)
    assert job.communicate()[0].count("\0") == 500_000


def test_output_after_signal():
    script = "trap 'yes | head -c 500000; exit' TERM; echo; while :; do sleep 0.02; done"
    job = start_mpiexec("-n", "1", "sh", "-c", script)
    job.stdout.readline()
    job.terminate()
    time.sleep(2)
    assert len(job.stdout.read()) == 500_000


run_tests(globals())
