"""`watch_files`: a subscription to the changes in a folder."""
