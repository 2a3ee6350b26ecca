"""Files that people write: reading them as they are really saved, and saying what is wrong with one."""
