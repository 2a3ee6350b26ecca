"""`search_history`: finding what the model's window no longer holds."""
