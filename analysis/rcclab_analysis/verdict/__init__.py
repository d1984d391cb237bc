"""Judge a row from its runs, and choose what runs next."""
