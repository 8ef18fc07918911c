"""Holds the plumbline binary against RAES itself. docs/raes.md says what each check proves."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import contracts
import corpus
import exercise_plans
import exercise_runs
import kits
import raes_plans
import sampled
import transcript
from lane import Lane

SUITES = {
    "contracts": contracts.run,
    "corpus": corpus.run,
    "sampled": sampled.run,
    "kits": kits.run,
    "exercise-plans": exercise_plans.run_recorded,
    "sampled-exercises": exercise_plans.run_sampled,
    "raes-plans": raes_plans.run,
    "transcript": transcript.run,
    "guest": raes_plans.run_guest,
    "exercise-runs": exercise_runs.run,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plumbline", type=Path, required=True, help="the binary to test")
    parser.add_argument("--only", choices=SUITES, action="append", help="run just this suite")
    parser.add_argument("--samples", type=int, default=200, help="random scenarios of each kind")
    parser.add_argument("--seed", type=int, default=0, help="the first random scenario's seed")
    options = parser.parse_args()
    location = os.environ.get("PLUMBLINE_RAES_CORPUS")
    with tempfile.TemporaryDirectory(prefix="interop-") as scratch:
        # A guest's QEMU runs as a user of its own, and must reach the state folder below this.
        os.chmod(scratch, 0o711)
        lane = Lane(
            binary=options.plumbline.resolve(),
            scratch=Path(scratch),
            corpus=Path(location).resolve() if location else None,
            seeds=range(options.seed, options.seed + options.samples),
        )
        for name in options.only or SUITES:
            lane.suite(name, SUITES[name])
    if lane.corpus is None:
        print("NOT RUN: the comparison with RAES's corpus, as PLUMBLINE_RAES_CORPUS is not set")
    print(f"{lane.passed} passed, {lane.failed} failed")
    return 1 if lane.failed else 0


if __name__ == "__main__":
    sys.exit(main())
