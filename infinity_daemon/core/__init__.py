"""What a thread is and how it decides, with no I/O: time and ids arrive as data."""
