"""Several replicas as one bridge. Only `--store` loads this package."""
