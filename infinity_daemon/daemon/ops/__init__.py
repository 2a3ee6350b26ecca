"""Running the daemon for months: the doctor, metrics, spans, and word to the service manager."""
