"""The terminal chat. Start at `controller.Chat`.

What is final goes to the terminal's own scrollback, and is never drawn again. Only the few lines below it are redrawn:
the end of the reply that is being written, the session's state and the input.
"""
