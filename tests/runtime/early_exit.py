"""A rank's early exit ends a job that only polls, and no job that can still finish."""
# test: timeout=120

import concurrent.futures
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "programs"))
from harness import get_sorted_lines, run_mpiexec, run_tests

PROGRAM = os.environ["TEST_HELPERS"] + "/early_exit_rank"


def run_scenarios(scenarios, rank_count, status):
    """Runs each scenario on one host and on `rank_count` simulated hosts, all concurrently."""
    with concurrent.futures.ThreadPoolExecutor(2 * len(scenarios)) as executor:
        futures = [
            executor.submit(
                run_mpiexec, "-n", str(rank_count), PROGRAM, scenario, status=status, env=env
            )
            for scenario in scenarios
            for env in ({}, {"TUTTI_PRETEND_HOSTS": str(rank_count)})
        ]
        return [future.result() for future in futures]


def test_polling_for_an_unfinalized_rank_ends_the_job():
    calls = ["iprobe", "any_source", "testany", "get_status", "ibarrier", "parrived", "win_test"]
    for result in run_scenarios(calls, 3, status=1):
        assert "exited without calling MPI_Finalize, but rank" in result.stderr, result


def test_polling_for_an_unfinalized_parent_ends_the_children():
    for result in run_scenarios(["spawn"], 2, status=None):
        assert "rank 0" in result.stderr, result


def test_all_ranks_may_omit_finalize():
    for result in run_scenarios(["collect"], 3, status=0):
        assert get_sorted_lines(result) == ["received 0", "received 2"], result


def test_children_may_omit_finalize():
    assert get_sorted_lines(run_mpiexec("-n", "1", PROGRAM, "spawn_collect")) == [
        "received 0",
        "received 1",
    ]


def test_another_thread_can_cancel_after_the_peer_has_finalized():
    run_scenarios(["cancel_receive", "cancel_send", "cancel_waitany", "cancel_waitsome"], 2, 0)


def test_a_wait_that_no_thread_can_cancel_ends_the_job():
    for result in run_scenarios(["no_cancel"], 2, status=1):
        assert "exited after MPI_Finalize, but rank 1 waits for it" in result.stderr, result


run_tests(globals())
