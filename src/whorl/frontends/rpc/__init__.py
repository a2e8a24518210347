"""`--mode json` and `--mode rpc`: Prime Agent's names and shapes, translated at the edge."""
