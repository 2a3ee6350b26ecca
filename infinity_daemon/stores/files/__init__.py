"""The stores as JSON files in one folder. docs/storage.md describes it."""
