"""mpiexec --profile and --trace, and the page that tutti report makes."""
# test:

import json
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

from scenario_setup import SCENARIOS, make_host_environment

# isort: split
from harness import run_command, run_mpiexec, run_tests

HTML_ARGUMENT = "</h1><script>document.title='\"\\é'</script>"
TABLE = run_mpiexec(
    "--trace",
    "-n",
    "4",
    SCENARIOS,
    "straggler",
    HTML_ARGUMENT,
    b"\xff\n",
    env=make_host_environment(2),
).stderr
SAVED_PROFILE = Path("tutti.profile").read_bytes()


def test_table():
    assert re.search(r"MPI_Sendrecv +40 .* 39.1 KiB\n", TABLE), TABLE
    assert re.search(r"MPI_Barrier +40 ", TABLE), TABLE
    assert "Outside MPI rank 2 took" in TABLE and "wait most for rank 2" in TABLE, TABLE


def test_trace():
    trace = json.loads(Path("tutti.trace.json").read_text())
    assert trace["otherData"]["command"].endswith(HTML_ARGUMENT + " ??")
    calls = [event for event in trace["traceEvents"] if event["ph"] == "X" and event["pid"] == 3]
    names = ["Comm_rank", "Comm_size", *["Sendrecv", "Barrier"] * 10, "Finalize"]
    assert [call["name"] for call in calls] == [f"MPI_{name}" for name in names]
    assert calls[4]["ts"] - calls[3]["ts"] - calls[3]["dur"] > 99000
    assert calls[2]["args"]["bytes_sent"] == 1000


def test_trace_is_bounded_and_the_profile_is_not():
    table = run_mpiexec(
        "--profile=long", "--trace=long.json", "-n", "1", SCENARIOS, "many_calls"
    ).stderr
    assert re.search(r"MPI_Comm_rank +300001 ", table) and "earlier calls" in table, table
    assert Path("long.json").read_text().count('"X"') == 250000
    assert Path("long").stat().st_size < 8000


def test_trace_length_is_a_threshold():
    arguments = [
        "--profile=short.profile",
        "--trace=short.json",
        "-n",
        "1",
        SCENARIOS,
        "many_calls",
    ]
    run_mpiexec(*arguments, env={"TUTTI_TRACE_CALL_COUNT": "10"})
    assert Path("short.json").read_text().count('"X"') == 10


def test_fast_paths_are_counted():
    arguments = ["--profile=fast.profile", "--trace=fast.json", "-n", "2", SCENARIOS, "fast_paths"]
    run_mpiexec(*arguments, env=make_host_environment(0))
    events = json.loads(Path("fast.json").read_text())["traceEvents"]
    last_bytes = {e["name"]: e["args"]["bytes_sent"] for e in events if e["ph"] == "X"}
    for call in ["Send", "Allreduce", "Put", "Accumulate", "Fetch_and_op"]:
        assert last_bytes[f"MPI_{call}"] == 4, last_bytes


def test_page():
    page = Path(run_command("tutti", "report").stdout.strip()).absolute()
    text = page.read_text()
    assert not re.search(r"<script|src=|href=|url\(", text)
    if shutil.which("chromium"):
        flags = ["--headless", "--no-sandbox", "--user-data-dir=browser", "--dump-dom"]
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        text = run_command("chromium", *flags, *offline, page.as_uri()).stdout
        assert "&lt;/h1&gt;&lt;script&gt;" in text
    assert "<title>Tutti profile</title>" in text
    assert re.search(r"<title>3 to 0: 9.77 KiB in \d+ messages", text)
    assert len(re.findall(r"<rect class=.wait", text)) > 200


def test_bad_profiles():
    for name, content, cause in [
        ("newer", SAVED_PROFILE.replace(b"profile 1", b"profile 2"), "another version"),
        ("short", SAVED_PROFILE[:-9], "truncated"),
        ("empty", b"", "not a profile"),
    ]:
        Path(name).write_bytes(content)
        assert cause in run_command("tutti", "report", name, status=1).stderr
    generator = random.Random(int(os.environ.get("TEST_SEED", 1)))
    for _ in range(40):
        damaged = bytearray(SAVED_PROFILE)
        for offset in generator.sample(range(600), 3):
            damaged[offset] = generator.randrange(256)
        Path("damaged").write_bytes(damaged)
        result = subprocess.run(["tutti", "report", "damaged"], capture_output=True, timeout=40)
        assert result.returncode == 0 or result.stderr.startswith(b"tutti: cannot read"), result


def test_unwritable_files():
    assert "cannot write" in run_mpiexec("--profile=no/such", SCENARIOS, "none", status=None).stderr
    assert "No space" in run_mpiexec("--profile=/dev/full", SCENARIOS, "none", status=1).stderr
    assert (
        "No space" in run_command("tutti", "report", "tutti.profile", "/dev/full", status=1).stderr
    )


run_tests(globals())
