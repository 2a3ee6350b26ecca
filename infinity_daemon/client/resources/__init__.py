"""The methods of `Client`, with a file for each resource of the API.

To add a resource, write a subclass of `Resource` in a new file, with any types that only it returns, and list it among
the bases of `Client`. tests/client/test_drift.py then compares its methods and types with the daemon's routes.
"""
