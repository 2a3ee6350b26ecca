"""The processes and connections behind tools, each opened when it is needed."""
