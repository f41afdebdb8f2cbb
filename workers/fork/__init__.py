"""What makes a fork safe, in the parent and in the child.

A lock that another thread holds at a fork stays locked in the child. So the library's own threads pause first
(`fork_gate`), the fork waits until no thread is in native code (`thread_states`), and the child gets new
locks for its streams and for logging (`inheritance`). If a worker deadlocks all the same, the pool starts
again with more patience. That can be told from a hang only in a worker that has one thread.
"""
