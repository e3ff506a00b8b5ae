//! A rank over the safe Rust API, under MPICH's launcher. The declarations are those of `harness.h`.

use std::cell::RefCell;
use std::ffi::{CStr, c_int};
use std::sync::OnceLock;
use std::{env, mem, slice};

use anyccl::{Buffer, Communicator, Device, Element, Group, Op, Operation, UniqueId, bf16};

const MAX_RANKS: usize = 16;

type Action = extern "C" fn(&Step);

#[repr(C)]
struct Step {
    action: Option<Action>,
    input: *mut u8,
    output: *mut u8,
    inputs: usize,
    outputs: usize,
    count: usize,
    root: usize,
    element: usize,
    call: [u8; 32],
    sends: [usize; MAX_RANKS],
    receives: [usize; MAX_RANKS],
    origins: [usize; MAX_RANKS],
}

#[repr(C)]
struct Library {
    prepare: extern "C" fn(&Step, usize) -> Action,
    allocate: extern "C" fn(usize) -> *mut u8,
    release: extern "C" fn(*mut u8),
    progress_and_loop: [usize; 2],
}

static COMMUNICATOR: OnceLock<Communicator> = OnceLock::new();

thread_local! {
    static BUFFERS: RefCell<Vec<Buffer<u8>>> = const { RefCell::new(Vec::new()) };
}

fn communicator() -> &'static Communicator {
    COMMUNICATOR.get().expect("the rank joins before it serves")
}

/// An action from what it does with the step, the input and the output. In place, the input is empty.
macro_rules! action {
    (|$step:pat_param, $input:pat_param, $output:pat_param| $body:expr) => {{
        extern "C" fn action<T: Element>(step: &Step) {
            let in_place = step.input == step.output;
            let (inputs, outputs) =
                if in_place { (0, step.inputs.max(step.outputs)) } else { (step.inputs, step.outputs) };
            // SAFETY: the harness has page-aligned buffers of these lengths, which only this call uses meanwhile.
            let $input = unsafe { slice::from_raw_parts(step.input.cast::<T>(), inputs) };
            // SAFETY: likewise, and it overlaps no input.
            let $output = unsafe { slice::from_raw_parts_mut(step.output.cast::<T>(), outputs) };
            let $step = step;
            $body.expect("the call has failed")
        }
        action::<T>
    }};
}

fn action_of<T: Element>(call: &[u8]) -> Action {
    match call {
        b"all_reduce" => action!(|_, _, both| run(Operation::all_reduce_in_place(both, Op::Sum))),
        b"reduce" => action!(|step, _, both| run(Operation::reduce_in_place(both, Op::Sum, step.root))),
        b"broadcast" => action!(|step, _, both| run(Operation::broadcast_in_place(both, step.root))),
        b"reduce_scatter" => action!(|_, input, output| run(Operation::reduce_scatter(input, output, Op::Sum))),
        b"all_gather" => action!(|_, input, output| run(Operation::all_gather(input, output))),
        b"all_to_all" => action!(|_, input, output| run(Operation::all_to_all(input, output))),
        b"gather" => action!(|step, input, output| run(Operation::gather(input, output, step.root))),
        b"scatter" => action!(|step, input, output| run(Operation::scatter(input, output, step.root))),
        b"barrier" => action!(|_, _, _| run(Operation::barrier())),
        b"all_to_all_v" => action!(|step, input, output| {
            let ranks = communicator().ranks();
            run(Operation::all_to_all_v(input, &step.sends[..ranks], output, &step.receives[..ranks]))
        }),
        b"transfer" => action!(|step, input, output| match (step.inputs, step.outputs) {
            (0, 0) => Ok(()),
            (0, _) => run(Operation::recv(output, step.root)),
            _ => run(Operation::send(input, step.root)),
        }),
        b"exchange" => action!(|step, input, output| exchange(step, input, output)),
        _ => panic!("unknown call"),
    }
}

#[inline]
fn run(operation: Operation<'_>) -> anyccl::Result<()> {
    communicator().run(operation)
}

fn exchange<T: Element>(step: &Step, mut input: &[T], mut output: &mut [T]) -> anyccl::Result<()> {
    let (communicator, mut group) = (communicator(), Group::new());
    for peer in 0..communicator.ranks() {
        if let Some(sent @ [_, ..]) = input.split_off(..step.sends[peer]) {
            group.push(communicator, Operation::send(sent, peer));
        }
        if let Some(received @ [_, ..]) = output.split_off_mut(..step.receives[peer]) {
            group.push(communicator, Operation::recv(received, peer));
        }
    }
    group.run()
}

extern "C" fn prepare(step: &Step, _index: usize) -> Action {
    let call = CStr::from_bytes_until_nul(&step.call).expect("a name ends").to_bytes();
    match step.element {
        1 => action_of::<u8>(call),
        2 => action_of::<bf16>(call),
        4 => action_of::<f32>(call),
        _ => action_of::<i64>(call),
    }
}

extern "C" fn allocate(bytes: usize) -> *mut u8 {
    let buffer = communicator().buffer(bytes).expect("cannot allocate");
    let address = buffer.address();
    BUFFERS.with_borrow_mut(|buffers| buffers.push(buffer));
    address as *mut u8
}

extern "C" fn release(memory: *mut u8) {
    BUFFERS.with_borrow_mut(|buffers| buffers.retain(|buffer| buffer.address() != memory as usize));
}

fn main() -> anyhow::Result<()> {
    let (rank, ranks): (usize, usize) = (env::var("PMI_RANK")?.parse()?, env::var("PMI_SIZE")?.parse()?);
    let mut id = UniqueId::local()?.to_bytes();
    // SAFETY: it is the library that `harness.h` declares, and these are its signatures.
    unsafe {
        let harness = libloading::Library::new(env::current_exe()?.with_file_name("libharness.so"))?;
        harness.get::<extern "C" fn(c_int, c_int)>("bench_open")?(rank as c_int, ranks as c_int);
        harness.get::<extern "C" fn(*mut u8, usize)>("bench_share")?(id.as_mut_ptr(), mem::size_of_val(&id));
        let joined = Communicator::new(Device::HOST, UniqueId::from_bytes(&id)?, rank, ranks)?;
        COMMUNICATOR.get_or_init(|| joined);
        let library = Library { prepare, allocate, release, progress_and_loop: [0; 2] };
        harness.get::<extern "C" fn(&Library)>("bench_serve")?(&library);
    }
    Ok(())
}
