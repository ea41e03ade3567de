"""The benchmark and the load checks, run by scripts/bench. The method is in bench/README.md."""
