"""The ways in which people drive the daemon: the command line, editors, the web console, the service manager."""
