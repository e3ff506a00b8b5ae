//! Schedules, algorithms and the communicator of anyccl.
