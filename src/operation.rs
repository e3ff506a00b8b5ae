use std::marker::PhantomData;
use std::num::NonZeroU64;

use anyccl_core::{Call, Collective, Shape};

use crate::view::Home;
use crate::{Backend, Communicator, Element, Error, Op, Result, View, ViewMut};

/// One rank's part in a collective, not yet started. [`Communicator::run`], a [`Group`](crate::Group) or a
/// [`Queue`](crate::Queue) starts it, and reports what is wrong with it.
#[must_use]
#[derive(Debug)]
pub struct Operation<'a> {
    call: Result<Call>,
    homes: [Home; 2],
    buffers: PhantomData<&'a mut ()>,
}

impl<'a> Operation<'a> {
    /// Every rank's `output` becomes the element-wise reduction of all ranks' `input`.
    #[inline]
    pub fn all_reduce<T: Element>(input: impl Into<View<'a, T>>, output: impl Into<ViewMut<'a, T>>, op: Op) -> Self {
        Self::reducing_all(input.into(), output.into().0, op)
    }

    #[inline]
    pub fn all_reduce_in_place<T: Element>(buffer: impl Into<ViewMut<'a, T>>, op: Op) -> Self {
        let buffer = buffer.into().0;
        Self::reducing_all(buffer, buffer, op)
    }

    #[inline]
    fn reducing_all<T: Element>(input: View<'a, T>, output: View<'a, T>, op: Op) -> Self {
        let shape = Shape { collective: Collective::AllReduce, count: input.len, data_type: T::DATA_TYPE, op };
        let call = if input.len == output.len {
            Ok(Call { shape, input: input.address, output: output.address })
        } else {
            Err(Error::InvalidArgument(format!("the input has {} elements and the output {}", input.len, output.len)))
        };
        Self { call, homes: [input.home, output.home], buffers: PhantomData }
    }

    pub(crate) fn uses_lent_buffers(&self) -> bool {
        self.homes.iter().any(|home| home.queue.is_some())
    }

    /// The call, if this rank may make it, in `queue` or at once.
    #[inline]
    pub(crate) fn into_call(self, communicator: &Communicator, queue: Option<NonZeroU64>) -> Result<Call> {
        let device = communicator.device();
        for home in self.homes {
            if home.backend != Backend::Host && home.backend != device.backend() {
                return Err(Error::InvalidArgument(format!("a rank on {device} was given {} memory", home.backend)));
            }
            if home.queue.is_some() && home.queue != queue {
                return Err(Error::InvalidUsage("a buffer that is lent to a queue can be used only there".into()));
            }
        }
        self.call
    }
}
