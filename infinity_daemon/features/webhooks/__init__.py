"""`create_webhook`: a subscription to what another system posts."""
