"""Runs threads: one step, behind an internal queue or a transport of your own."""
