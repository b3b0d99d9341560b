#!/usr/bin/env python3
"""Time Tutti beside other MPI installations, row by row, in one run.

  compare.py PREFIX                          PREFIX holds bin/mpicc and bin/mpiexec
  compare.py PREFIX --peer openmpi=/opt/ompi --peer mpich=/opt/mpich
  compare.py PREFIX -g p2p rma --seed 7      some groups, at randomized sizes
  compare.py PREFIX --hosts a,b -g p2p       a rank on each host, from a shared directory

Each installation runs with its defaults, in interleaved rounds. A figure is the median of the
batches that ran with the cores in the same placement, near or far; "~" marks one that had no such
batch. A row's score is the best peer's time over Tutti's, and a group's score is the geometric
mean of its rows. Use an idle machine.
"""

import argparse
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from plot import write_plot

SOURCE_DIRECTORY = Path(__file__).resolve().parent
CORE_COUNT = len(os.sched_getaffinity(0))
GROUPS = [
    "launch",
    "p2p",
    "datatype",
    "collective",
    "rma",
    "object",
    "thread",
    "oversubscribed",
    "io",
]
GROUPS += ["fortran"]
TUTTI = "tutti"
TIMEOUT_SECONDS = 45
EXTRA_ROUNDS = 3
PARITY_THRESHOLD = 0.95  # a score between this and 1 is within noise of its best peer
# Open MPI otherwise rejects the root user and oversubscription. The others ignore these.
OPEN_MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


class Sample(NamedTuple):
    mpi: str
    row: str
    nanoseconds: float
    placement: str


@dataclass
class Mpi:
    name: str
    prefix: Path
    flags: list[str]

    def build(self, directory: Path, group: str) -> None:
        special_sources: dict[str, list[str]] = {"launch": [], "oversubscribed": ["collective.c"]}
        files = special_sources.get(group, [f"{group}.c"])
        sources = [str(SOURCE_DIRECTORY / file) for file in ["harness.c", *files]]
        command = [str(self.prefix / "bin/mpicc"), "-O2", "-pthread", f"-DGROUP={group}", *sources]
        steps = [[*command, "-o", self.name]]
        if group == "fortran":
            link = [
                str(self.prefix / "bin/mpifort"),
                "-O2",
                "-w",
                str(SOURCE_DIRECTORY / "pingpong.f90"),
            ]
            steps = [[*command, "-c"], [*link, "harness.o", "fortran.o", "-o", self.name]]
        if any(subprocess.run(step, cwd=directory, check=False).returncode for step in steps):
            raise RunFailed("", f"{self.name} could not build {group}")

    def run(self, directory: Path, ranks: int, seed: int) -> str:
        """Return what the benchmark printed. With no ranks, it starts without a launcher."""
        launcher = (
            [str(self.prefix / "bin/mpiexec"), *self.flags, "-n", str(ranks)] if ranks else []
        )
        env = (
            os.environ
            | OPEN_MPI_ENVIRONMENT
            | {"PATH": f"{self.prefix / 'bin'}:{os.environ['PATH']}"}
        )
        job = subprocess.Popen(
            [*launcher, str(directory / self.name), str(seed)],
            cwd=directory,
            env=env,
            text=True,
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        try:
            stdout, stderr = job.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(job.pid, signal.SIGTERM)
            stdout, stderr = job.communicate()[0], "timed out"
        if job.returncode != 0:
            raise RunFailed(stdout, f"{self.name} failed: {stderr.strip()[:300]}")
        return stdout


class RunFailed(Exception):
    def __init__(self, output: str, message: str) -> None:
        super().__init__(message)
        self.output = output


def run_group(mpi: Mpi, directory: Path, group: str, seed: int) -> list[Sample]:
    if group == "launch":
        samples = []
        for row, ranks in ("singleton", 0), ("2-ranks", 2), ("16-ranks", 16):
            start = time.perf_counter_ns()
            mpi.run(directory, ranks, seed)
            samples.append(Sample(mpi.name, row, time.perf_counter_ns() - start, "near"))
        return samples
    even_rank_count = max(2, CORE_COUNT - CORE_COUNT % 2)
    ranks = {
        "oversubscribed": 4 * CORE_COUNT,
        "collective": even_rank_count,
        "object": even_rank_count,
        "io": even_rank_count,
    }.get(group, 2)
    return parse_samples(mpi, mpi.run(directory, ranks, seed))


def parse_samples(mpi: Mpi, output: str) -> list[Sample]:
    lines = re.findall(r"^(\S+) ([\d.]+) (near|far|moving)$", output, re.MULTILINE)
    return [Sample(mpi.name, row, float(ns), placement) for row, ns, placement in lines]


def get_common_placement(samples: list[Sample], row: str) -> str:
    """The placement in which the most implementations ran this row."""
    return max(
        "near",
        "far",
        key=lambda p: len({s.mpi for s in samples if (s.row, s.placement) == (row, p)}),
    )


def is_comparable(samples: list[Sample], mpi: Mpi) -> bool:
    measured = {(s.row, s.placement) for s in samples if s.mpi == mpi.name}
    return all((row, get_common_placement(samples, row)) in measured for row, _ in measured)


def sample_group(
    mpis: list[Mpi], directory: Path, group: str, seed: int, rounds: int
) -> tuple[list[Sample], set[str]]:
    """Return every sample, and the names of the implementations that failed."""
    samples: list[Sample] = []
    failed = set()
    for round_index in range(rounds + EXTRA_ROUNDS):
        for mpi in mpis:
            if mpi.name in failed or (round_index >= rounds and is_comparable(samples, mpi)):
                continue
            try:
                if round_index == 0:
                    mpi.build(directory, group)
                samples += run_group(mpi, directory, group, seed)
            except RunFailed as failure:
                print(failure, file=sys.stderr)
                samples += parse_samples(mpi, failure.output)
                failed.add(mpi.name)
    return samples, failed


def format_duration(nanoseconds: float) -> str:
    for unit, scale in ("s", 1e9), ("ms", 1e6), ("us", 1e3):
        if nanoseconds >= scale * 0.9995:
            return f"{nanoseconds / scale:.3g} {unit}"
    return f"{nanoseconds:.3g} ns"


def print_group_table(
    group: str, samples: list[Sample], names: list[str]
) -> dict[str, dict[str, float]]:
    """Print one group's table and return, for each of our rows, every peer's time over ours."""
    print(f"\n{group:32}" + "".join(f"{name:>11}" for name in names))
    ratios = {}
    for row in dict.fromkeys(s.row for s in samples):
        placement = get_common_placement(samples, row)
        medians, cells = {}, dict.fromkeys(names, "-")
        for name in names:
            if row_samples := [s for s in samples if (s.mpi, s.row) == (name, row)]:
                comparable = [s for s in row_samples if s.placement == placement]
                median = statistics.median(s.nanoseconds for s in comparable or row_samples)
                cells[name] = ("" if comparable else "~") + format_duration(median)
                if comparable:
                    medians[name] = median
        line = f"  {row:26}{placement:4}" + "".join(f"{cell:>11}" for cell in cells.values())
        tutti_median = medians.pop(TUTTI, None)
        if tutti_median and medians:
            ratios[row] = {name: median / tutti_median for name, median in medians.items()}
            score = min(ratios[row].values())
            line += f"{score:8.2f}x" + ("  behind" if score < PARITY_THRESHOLD else "")
        print(line, flush=True)
    return ratios


def get_scores(ratios: dict[str, dict[str, float]]) -> dict[str, float]:
    return {row: min(by_peer.values()) for row, by_peer in ratios.items()}


def format_summary(ratios: dict[str, dict[str, float]]) -> str:
    if not ratios:
        return "did not finish"
    scores = get_scores(ratios)
    names = {name for by_peer in ratios.values() for name in by_peer}
    peer_scores = {
        n: statistics.geometric_mean(r[n] for r in ratios.values() if n in r) for n in names
    }
    closest, worst = (
        min(peer_scores, key=peer_scores.__getitem__),
        min(scores, key=scores.__getitem__),
    )
    return (
        f"score {statistics.geometric_mean(scores.values()):.2f}x; "
        f"worst row {worst} {scores[worst]:.2f}x; "
        f"closest single peer {closest} {peer_scores[closest]:.2f}x"
    )


def resolve_group_alias(name: str) -> str:
    return "oversubscribed" if name == "crowded" else name


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("prefix", type=Path)
    parser.add_argument(
        "-g",
        "--groups",
        nargs="+",
        type=resolve_group_alias,
        choices=GROUPS,
        default=GROUPS,
        metavar="GROUP",
    )
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=PREFIX")
    parser.add_argument("--hosts", help="two host names with a comma between them")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="draw the scores")
    options = parser.parse_args()
    if options.plot and not options.peer:
        parser.error("--plot requires at least one --peer")

    flags = ["-host", options.hosts] if options.hosts else []
    installations = [peer.partition("=") for peer in [*options.peer, f"{TUTTI}={options.prefix}"]]
    mpis = [Mpi(name, Path(prefix).resolve(), flags) for name, _, prefix in installations]
    for mpi in mpis:
        if not (mpi.prefix / "bin/mpicc").exists():
            parser.error(f"{mpi.name}: {mpi.prefix} has no bin/mpicc")

    ratios = {}
    any_failed = False
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as scratch:
        for group in options.groups:
            samples, failed = sample_group(mpis, Path(scratch), group, options.seed, options.rounds)
            rows = print_group_table(group, samples, [mpi.name for mpi in mpis])
            any_failed |= bool(failed)
            ratios[group] = {} if TUTTI in failed else rows

    if not options.peer:
        return 1 if any_failed else 0
    print()
    for group, rows in ratios.items():
        print(f"{group}: {format_summary(rows)}")
    if not all(ratios.values()):
        return 1
    if options.plot:
        write_plot(options.plot, {group: get_scores(rows) for group, rows in ratios.items()})
    return 0


if __name__ == "__main__":
    sys.exit(main())
