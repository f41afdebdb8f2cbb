"""What both front ends run their tasks on: workers, threads, failures, prefetching and statistics."""
