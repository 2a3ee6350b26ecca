"""Content from outside, such as a page, a feed or JSON, as text that a model can read. `reading.py` is the way in."""
