use std::time::Duration;

use crate::communicator::with_core;
use crate::raw::Shape;
use crate::{Communicator, Result};

impl Communicator {
    /// The model's time for a call that all ranks begin together.
    pub fn estimate(&self, shape: &Shape) -> Result<Duration> {
        with_core!(self, core => core.estimate(shape))
    }
}
