"""The tools that read, search and change one folder, and run commands in it. `WorkFolder` is the place to start."""
