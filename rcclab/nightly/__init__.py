"""The cron job, and the search for the commit to blame."""
