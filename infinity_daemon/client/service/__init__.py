"""The daemon as a service of systemd or launchd. `control` finds and starts it."""
