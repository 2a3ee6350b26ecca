"""Standing jobs: from files and from conversations, with checks that need no model. docs/jobs.md describes them."""
