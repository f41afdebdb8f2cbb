"""A fast, fault-tolerant data loader with the `mindspore.dataset` API."""
