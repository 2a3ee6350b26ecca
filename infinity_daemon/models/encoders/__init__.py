"""Writers of request bodies: one for each API, on the shared `base.Encoder`."""
