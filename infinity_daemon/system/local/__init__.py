"""The system whose queue and timers are in this process."""
