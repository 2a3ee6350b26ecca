"""The Reactive Agent Protocol, in which a tool takes a call now and sends its result whenever it has one."""
