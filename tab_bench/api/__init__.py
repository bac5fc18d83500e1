"""The Python calls. `tab_bench` itself offers them, as `tab_bench.benchmark` and so on."""
