"""What the pool, the scheduler and the workers say to each other. Each message is a tuple led by its kind."""

# Pool to scheduler.
JOB = "job"  # ticket, body
CANCEL = "cancel"  # ticket

# Scheduler to pool.
NEW_WORKER = "new worker"  # with the descriptor of the worker's result channel
REPLACED = "replaced"  # incident or None if it was planned, ticket, slot
SLOW = "slow"  # incident, ticket, slot
FATAL = "fatal"  # exception

# Scheduler to worker: JOB with ticket, body, and the (slot, incident) at which to give up or None.

# Worker to scheduler.
DONE = "done"  # whether the worker now retires

# Worker to pool.
SEGMENT = "segment"  # number, capacity, with the descriptor
RESULT = "result"  # ticket, seconds, parcels, blob or its place, numbers of dropped segments

# A job's body is (parcel, blob), or (parcel, (offset, nbytes)) when its blob is in the inbox.
