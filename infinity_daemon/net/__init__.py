"""HTTP plumbing that servers and clients share: routes, bounded bodies, errors as JSON, and addresses."""
