"""Run many seeds on every core, and print the trace of the first that fails."""

import argparse
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.patches import patched_engine
from tests.simulation.run import Run, sweep
from tests.simulation.supervised.scenarios import FIRST_SEED

STEP = 250


def main():
    """Run the seeds that the command line asks for. Returns whether any failed."""
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1_000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin at")
    parser.add_argument(
        "--supervised",
        action="store_const",
        dest="first",
        const=FIRST_SEED,
        help=f"begin at {FIRST_SEED}, the first seed with supervised workers",
    )
    parser.add_argument("--trace", type=int, metavar="SEED", help="print this one seed's trace")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args()
    if options.trace is not None:
        return print_trace(options.trace)
    seeds, began = range(options.first, options.first + options.seeds), time.monotonic()
    counts, failures = Counter(), {}
    with ProcessPoolExecutor(options.processes) as pool:
        parts = (seeds[first : first + STEP] for first in range(0, len(seeds), STEP))
        for counted, failed in pool.map(sweep, parts):
            counts += counted
            failures |= failed
            for seed, violation in failed.items():
                print(f"Seed {seed}: {violation}", flush=True)
    if failures:
        print_trace(min(failures))
    else:
        print("\n".join(f"{count:>12,}  {name}" for name, count in sorted(counts.items())))
    print(f"{len(failures):,} of {len(seeds):,} seeds failed, in {time.monotonic() - began:.0f} s.")
    return bool(failures)


def print_trace(seed):
    """Run one seed and print its trace. Returns whether it failed."""
    with patched_engine():
        run = Run(seed, tracing=True).play()
    print(run.format_trace())
    return bool(run.world.violation)


if __name__ == "__main__":
    sys.exit(main())
