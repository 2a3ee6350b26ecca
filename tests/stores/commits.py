"""Commits to fill stores with."""

from infinity_daemon.core.messages import User
from infinity_daemon.core.records import FORMAT, Commit, Created


def created(seq=1, at=0):
    return Commit(seq=seq, at=at, records=[Created(format=FORMAT)])


def said(seq, *texts):
    return Commit(seq=seq, at=0, records=[User(text=text, at=0) for text in texts])


async def fill(store, thread_id, *commits, busy=False):
    for commit in commits:
        await store.append(thread_id, commit, busy=busy)
    return list(commits)
