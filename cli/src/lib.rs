//! The anyccl command.
