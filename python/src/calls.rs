//! From the direct API's arrays to requests that start together.

use anyccl::framework::{Prepared, Request, Side};
use anyccl::raw::Collective;
use pyo3::prelude::*;

use crate::arguments::{in_blocks, rank};
use crate::arrays::Arrays;
use crate::errors::to_python;

pub struct Calls<'py> {
    pub arrays: Arrays<'py>,
    pub prepared: Prepared,
}

impl<'py> Calls<'py> {
    #[inline(always)]
    pub fn input(&mut self, object: &Bound<'py, PyAny>, counts: Option<&Bound<'py, PyAny>>) -> PyResult<Side> {
        in_blocks(self.arrays.find(object)?.array, counts)
    }

    #[inline(always)]
    pub fn output(&mut self, object: &Bound<'py, PyAny>, counts: Option<&Bound<'py, PyAny>>) -> PyResult<Side> {
        in_blocks(self.arrays.find(object)?.written()?, counts)
    }

    /// Looks only once at an array that is both.
    #[inline(always)]
    pub fn in_and_out(
        &mut self,
        input: &Bound<'py, PyAny>,
        output: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<(Side, Side)> {
        let found = self.arrays.find(input)?;
        let output = match output {
            None => Side::Unused,
            Some(output) if output.is(input) => Side::Whole(found.clone().written()?),
            Some(output) => self.output(output, None)?,
        };
        Ok((Side::Whole(found.array), output))
    }

    pub fn transfer(&mut self, collective: Collective, object: &Bound<'py, PyAny>, peer: i64) -> PyResult<()> {
        let request = match collective {
            Collective::Send => Request::new(collective, self.input(object, None)?, Side::Unused),
            _ => Request::new(collective, Side::Unused, self.output(object, None)?),
        };
        self.add(Request { root: rank(peer)?, ..request })
    }

    #[inline(always)]
    pub fn add(&mut self, mut request: Request) -> PyResult<()> {
        self.prepared.is_on_gpu = self.arrays.is_on_gpu.unwrap_or(self.prepared.is_on_gpu);
        self.prepared.add(&mut request).map_err(to_python)
    }
}
