"""A saved profile is never overwritten by another output, and a damaged one is not read whole."""

# test: unsanitized
import os
import tempfile
from pathlib import Path

from harness import SCRIPTED_RANK, run_command, run_mpiexec

with tempfile.TemporaryDirectory() as directory:
    os.chdir(directory)
    run_mpiexec("--profile=saved", "-n", "2", SCRIPTED_RANK, "hello")
    expected = Path("saved").read_bytes()
    os.link("saved", "hard_link")
    os.symlink("saved", "saved.html")
    for page in [["./saved"], ["hard_link"], ["saved.html"], []]:
        assert "would overwrite" in run_command("tutti", "report", "saved", *page, status=2).stderr
    for profile, trace in [("saved", "hard_link"), ("new", "./new")]:
        result = run_mpiexec(
            f"--profile={profile}", f"--trace={trace}", SCRIPTED_RANK, "hello", status=1
        )
        assert "same file" in result.stderr
    assert Path("saved").read_bytes() == expected
    run_command("tutti", "report", "saved", "page.html")

    # The pipe never ends, so the report can only finish by refusing the first invalid record.
    result = run_command(
        "sh",
        "-c",
        "ulimit -v 1000000; cat saved /dev/zero | tutti report /dev/stdin page.html",
        status=1,
    )
    assert "damaged" in result.stderr

    # The limit admits the agent's shared segment, but not a profile. Only the rank raises it.
    rank_script = f"ulimit -Sf unlimited; exec {SCRIPTED_RANK} hello"
    script = 'ulimit -Sf 8; exec mpiexec --profile -n 1 sh -c "$0"'
    result = run_command("sh", "-c", script, rank_script, status=1)
    assert "cannot write tutti.profile" in result.stderr, result.stderr
    script = "ulimit -Sf 8; exec mpiexec -n 1 head -c 100000 /dev/zero >output"
    assert "File too large" in run_command("sh", "-c", script, status=1).stderr
