"""Turn step logs into verdicts."""
