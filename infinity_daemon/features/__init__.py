"""One folder and one `Feature` each. The daemon's list of them is in daemon/feature_list.py."""
