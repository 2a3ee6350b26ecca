"""How others hear of what threads do: the bus, one reader's events, and observers."""
