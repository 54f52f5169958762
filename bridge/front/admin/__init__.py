"""What an operator asks of the bridge: the probes, the metrics and the status page."""
