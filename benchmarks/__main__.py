"""Whorl beside Codex CLI, pi and ipykernel, on one scripted model: every headline target, in one run."""

import argparse
import sys
from pathlib import Path

from benchmarks import (
    against,
    at_scale,
    bench,
    daemon,
    download,
    masking,
    prompts,
    recursion,
    streaming,
    tokens,
    turns,
    variables,
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
instead = parser.add_mutually_exclusive_group()
instead.add_argument("--at-scale", action="store_true", help="run all the benchmarks at scale instead")
instead.add_argument("--against", type=Path, metavar="CHECKOUT", help="compare with another checkout instead")
parser.add_argument("--rounds", type=int, default=against.ROUNDS, help="how many rounds --against takes")
options = parser.parse_args()
if options.rounds < 1:
    parser.error("--rounds must be at least 1")

if options.at_scale:
    sys.exit(0 if at_scale.run_all() else 1)
if options.against:
    sys.exit(0 if against.compare(options.against, options.rounds) else 1)
bench.main(
    daemon.starts,
    turns.beside_pi,
    turns.long_run,
    recursion.first_result,
    daemon.at_rest,
    recursion.memory,
    *variables.HEADLINES,
    streaming.status,
    masking.large_output,
    download.through_proxy,
    prompts.first_request,
    prompts.prefix_breaks,
    tokens.usual_session,
    peers=("codex", "pi"),
)
