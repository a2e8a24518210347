"""Whorl beside Codex CLI, pi and ipykernel, on one scripted model: every headline target, in one run."""

from benchmarks import bench, daemon, masking, prompts, recursion, streaming, turns

bench.main(
    daemon.starts,
    turns.beside_pi,
    turns.long_run,
    recursion.first_result,
    daemon.at_rest,
    recursion.memory,
    streaming.status,
    masking.large_output,
    prompts.first_request,
    prompts.prefix_breaks,
    peers=("codex", "pi"),
)
