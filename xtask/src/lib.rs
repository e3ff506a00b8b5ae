//! Build, test and measurement tasks.
