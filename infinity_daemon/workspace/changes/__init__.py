"""The record of what threads have changed in a folder, and the way back. `FolderRecord` is the place to start."""
