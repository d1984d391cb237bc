"""The regression gate that cron runs."""
