"""An event loop with virtual time, which runs the same way every time and knows which process owns each task."""

import asyncio
import contextvars
import heapq
import itertools
from collections import deque

OWNER = contextvars.ContextVar("owner", default=None)
MAX_CALLBACKS = 200_000


class Spinning(Exception):
    pass


class Handle:
    __slots__ = ("args", "callback", "context")

    def __init__(self, callback, args, context):
        self.callback, self.args = callback, args
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.callback = None


class Task(asyncio.Task):
    """Sets of tasks are iterated, so their order must not depend on addresses."""

    def __init__(self, work, loop, context):
        self.number, self.owner = next(loop.order), context.get(OWNER)
        super().__init__(work, loop=loop, context=context)

    def __hash__(self):
        return self.number


class Loop(asyncio.AbstractEventLoop):
    def __init__(self, now, on_error):
        self.now, self.order, self._on_error = now, itertools.count(), on_error
        self._ready, self._timers, self._tasks = deque(), [], []

    def run(self, main, give_up):
        """Until `main` returns or `give_up` has something in it. Whatever is left is cancelled."""
        asyncio._set_running_loop(self)
        try:
            task = self.create_task(main)
            self._run_until(lambda: give_up or task.done())
            if task.done():
                task.result()
        finally:
            try:
                while self.cancel(lambda task: True):
                    self._run_until(lambda: not self._ready)
            finally:
                asyncio._set_running_loop(None)

    def _run_until(self, done):
        ready, timers = self._ready, self._timers
        for _ in range(MAX_CALLBACKS):
            if done():
                return
            if ready:
                handle = ready.popleft()
            else:
                when, _, handle = heapq.heappop(timers)
                if handle.callback and when > self.now:
                    self.now = when
            if handle.callback:
                handle.context.run(handle.callback, *handle.args)
        raise Spinning

    def cancel(self, which):
        self._tasks = [task for task in self._tasks if not task.done()]
        return [task.cancel() for task in self._tasks if which(task)]

    def time(self):
        return self.now

    def call_soon(self, callback, *args, context=None):
        self._ready.append(handle := Handle(callback, args, context))
        return handle

    def call_at(self, when, callback, *args, context=None):
        heapq.heappush(self._timers, (when, next(self.order), handle := Handle(callback, args, context)))
        return handle

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.now + delay, callback, *args, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, *, name=None, context=None):
        self._tasks.append(task := Task(coro, self, contextvars.copy_context() if context is None else context))
        if task.owner and task.owner.dead:
            task.cancel()
        return task

    async def run_in_executor(self, executor, func, *args):
        await asyncio.sleep(0.001)
        return func(*args)

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        self._on_error(context)
