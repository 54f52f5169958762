"""A long run of mixed calls under faults. `python -m tests.soak --help` has its options."""
