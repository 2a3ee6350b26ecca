"""`fetch_url`: reading the web, with consent that goes by where an address came from. `feature.py` is the way in."""
