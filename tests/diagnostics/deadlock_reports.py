"""Each erroneous program ends with a report, on one host and on two."""
# test:

import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scenario_setup import SCENARIOS, make_host_environment

# isort: split
from harness import run_command, run_mpiexec

LINE = r"scenarios\.c:\d+" if shutil.which("addr2line") else r"scenarios\+0x\w+"
WORLD = "on MPI_COMM_WORLD"
DEADLOCKS = {
    "skipped": (
        4,
        rf"continue\n  rank 2 +MPI_Finalize +{LINE}\n"
        rf"  ranks 0-1,3  MPI_Allreduce {WORLD} \(MPI_SUM, 4 bytes\) +{LINE}"
        r" +waiting for rank 2\n$",
    ),
    "ring": (12, rf"ranks 0-11  MPI_Recv {WORLD} +{LINE} +waiting for ranks 0-11\n$"),
    "long_sends": (2, rf"rank 0  MPI_Send {WORLD} \(to rank 1, tag 1\).*4194304 bytes.*Sendrecv"),
    "synchronous": (3, rf"rank 2  MPI_Ssend {WORLD} \(to rank 0, tag 1\).*waiting for rank 0"),
    "chain": (4, r"continue\n  rank 3  MPI_Finalize"),
    "self": (2, r"rank 1  MPI_Recv [^\n]*waiting for rank 1"),
    "any_source": (2, r"ranks 0-1  MPI_Recv .*from any rank, any tag"),
    "tag": (2, r"from rank 0, tag 8.*rank 1 holds .* from rank 0, tag 7 .*only the tag differs"),
    "source": (3, r"rank 2 holds .* from rank 0, tag 7 .*only the source differs"),
    "communicator": (2, r"tag 7 on halo\?\[2J: the communicator differs"),
    "probe": (2, rf"MPI_Probe {WORLD} \(from rank 0, tag 8\).*only the tag differs"),
    "sendrecv": (2, r"MPI_Sendrecv .*receive from rank 1, tag 2.*only the tag differs"),
    "waitall": (2, r"rank 0  MPI_Waitall \(receive from rank 1, tag.*1 more\).*waiting for rank 1"),
    "waitany": (2, r"MPI_Waitany \(receive from rank 1"),
    "partitions": (2, r"MPI_Wait \(a collective or partitioned operation"),
    "threads": (2, r"rank 0  MPI_Recv "),
    "callback": (2, r"rank 0  MPI_Finalize "),
    "crossed": (3, r"continue\n  rank 0 +MPI_Recv .*ranks 1-2  MPI_Barrier .*waiting for rank 0"),
    "no_root": (2, r"root rank 1.*root rank 0.*calls of rank 0 and rank 1 do not match"),
    "split": (2, rf"rank 0  MPI_Comm_split {WORLD}.*waiting for rank 1"),
    "order": (2, rf"MPI_Barrier {WORLD}.*MPI_Barrier on communicator #\w+ of 2 ranks"),
    "nonblocking": (2, r"rank 1  MPI_Wait \(a collective.*waiting for rank 0"),
    "window_fence": (2, r"rank 1  MPI_Win_fence on grid"),
    "window_locks": (
        2,
        r"MPI_Win_\w+ on grid \(target rank 1.*rank 1 holds the lock of target rank 1",
    ),
    "window_epoch": (2, r"ranks 0-1  MPI_Win_wait on grid"),
    "window_free": (2, r"rank 1  MPI_Win_free"),
    "file": (2, r"rank 0  MPI_File_set_size on data.bin"),
}
OTHER_ERRORS = {
    "calls": (2, r"rank 0 is in MPI_Bcast, expected MPI_Barrier"),
    "operations": (2, r"op is MPI_(MAX|SUM) on rank ., expected MPI_(SUM|MAX)"),
    "sizes": (2, r"collective mismatch: received .* from rank "),
    "two_roots": (2, r"MPI_Finalize: collective.*sent data for MPI_Bcast.*MPI_Bcast with root"),
    "two_roots_later": (2, r"MPI_Finalize: collective.*MPI_Bcast.*MPI_Bcast with root"),
    "extra_call": (2, r"rank 0 sent data for MPI_Bcast, which this rank never received"),
    "early_exit": (2, r"rank 1: exited without calling MPI_Finalize, but rank 0 waits"),
    "crash": (2, r"rank 1: killed by SIGKILL.*its last MPI call was MPI_Send"),
}


def check_report(scenario, hosts):
    ranks, expected = (DEADLOCKS | OTHER_ERRORS)[scenario]
    report = run_mpiexec(
        "-n", str(ranks), SCENARIOS, scenario, status=None, env=make_host_environment(hosts)
    ).stderr
    assert report.startswith("tutti: deadlock") == (scenario in DEADLOCKS), (
        scenario,
        hosts,
        report,
    )
    assert re.search(expected, report, re.S), (scenario, hosts, report)
    if sys.argv[1:]:
        print(report)


def check_fortran():
    Path("ring.f90").write_text(
        "use mpi_f08\ninteger n\ncall MPI_Init()\n"
        "call MPI_Recv(n, 1, MPI_INTEGER, 0, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE)\nend\n"
    )
    run_command("mpifort", "-g", "ring.f90", "-o", "ring")
    report = run_mpiexec("-n", "2", "./ring", status=1).stderr
    assert re.search(r"ranks 0-1  MPI_Recv .*tag 5\)  ring.f90:4  waiting for rank 0", report), (
        report
    )


with ThreadPoolExecutor(16) as pool:
    can_build = shutil.which("gfortran") and not os.environ["TEST_SANITIZE"]
    futures = [pool.submit(check_fortran)] if can_build else []
    scenarios = sys.argv[1:] or DEADLOCKS | OTHER_ERRORS
    futures += [
        pool.submit(check_report, scenario, hosts) for scenario in scenarios for hosts in (1, 2)
    ]
failures = [future.exception() for future in futures if future.exception()]
sys.exit("\n".join(map(repr, failures)) or 0)
