"""Readers of streamed replies: one for each API, on the shared `base.ReplyReader`."""
