"""The terminal chat. Start at `controller.Controller`.

What is final goes to the terminal's own scrollback, and is never drawn again. Only the few lines below it are redrawn:
the end of the reply that is being written, the session's state and the input.

`Controller` turns keys from the `Screen` into work for the `Chat`, which holds the state and talks to the daemon. The
chat's `ThreadView` draws one thread's events, as a `Conversation`, its `Progress` and its `Questions`.
"""
