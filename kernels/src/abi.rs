//! What the host and the device source share. The device sees it as `abi.h`.
//!
//! A rank's *inbox* is the memory that the ranks of its island write. It holds an [`InboxHead`], then a [`Mailbox`]
//! for each channel and position, then the FIFO slots. Its *workspace* is private device memory: a [`Workspace`], then
//! a [`LinkState`] for each channel and position, the sequences of transfers, the translation tables, the programs,
//! and each channel's scratch. The channels of transfers follow those of the collectives, and have no scratch.
//!
//! Kernels know a rank of their island by its *position* there. A link to any other rank is a [`FarLink`] in pinned
//! host memory, where a proxy thread plays that rank. Kernels know it only from the programs that use it.

crate::declare::shared! {
    constants {
        /// Ranks of an island.
        MAX_ISLAND = 64;
        /// For collectives.
        MAX_CHANNELS = 64;
        MAX_TRANSFER_CHANNELS = 8;
        /// Messages that a FIFO holds.
        SLOTS = 2;
        /// Of LL128: data, and then a flag.
        LINE_BYTES = 128;
        LINE_DATA_BYTES = 120;
        /// As many as fit the 4 KiB that every driver allows for kernel parameters.
        MAX_WORKS = 34;
        /// What a block holds of its lane's program, in 8-byte words.
        MAX_PROGRAM_WORDS = 2048;
        /// The word at which a page of a longer program is put.
        PAGE_AT = 16;
        /// Of a step, whose counts are bytes.
        MAX_OPERANDS = 252;
        /// In [`Work::translations`]: the peers cannot reach this buffer.
        UNREACHABLE = 0xffff;
        /// Where a rank's journal is, from the start of its [`Status`], and its sizes.
        JOURNAL_AT = 128;
        JOURNAL_WAITS = 64;
        JOURNAL_DEPTH = 16;
        /// What each [`Log`] holds before it overwrites itself.
        LOG_RECORDS = 1 << 16;
        /// The kinds of fault, in the low byte of a fault word. Above it are 12 bits each for the rank that found it
        /// and the peer concerned.
        FAULT_ABORTED = 1;
        FAULT_MISMATCH = 2;
        FAULT_PEER_LEFT = 3;
        FAULT_OVERLAP = 4;
    }

    enums {
        /// The data types that share their fold loops.
        Family { Int8, Int32, Int64, Fp8, F16, Bf16, F32, F64, }
        /// Tells the members of a family apart.
        Format { Signed, Unsigned, E4M3, E5M2, E4M3Fnuz, E5M2Fnuz, }
        Reduction { Sum, Prod, Max, Min, Mean, Scale, }
        Protocol { Simple, Ll, Ll128, }
        /// The profiler's rings of [`Record`]s, in pinned host memory.
        Log { Calls, Steps, }

        /// The named forms of a step.
        Form {
            Copy,
            Send,
            Recv,
            RecvCopySend,
            RecvReduceSend,
            RecvReduceCopySend,
            DirectRecvReduceCopySend,
            DirectRecvCopySend,
            DirectRecv,
            /// Any number of folds with one source each.
            Move,
            /// Any number of folds with several sources each.
            Reduce,
            /// Only waits and signals.
            Synchronize,
            /// Waits for some operands of a fold that has too many for one step, and lists their addresses from that
            /// in its last extra word on. Block `x` has every [`Team::channels`]th entry, from entry `x`. After the
            /// fold, steps that synchronize name its messages again, and finish them.
            List,
            /// Not counted as a step. The lane goes on in a page of pinned memory, whose address and length in words
            /// are the extra words.
            Page,
        }

        /// Memory comes before messages.
        Role {
            /// Unused, so that no operand is zero.
            Absent,
            /// A chunk of a rank's input.
            Input,
            /// A chunk of a rank's output.
            Output,
            Scratch,
            FifoIn,
            FifoOut,
            Wait,
            Signal,
            /// A far message. With no parts, it is a wait or a signal.
            FarIn,
            FarOut,
            /// Stands for all operands of a fold, which are in the list that the step's extra word points to. Its
            /// `chunk` counts the sources, and its `part` the destinations.
            Listed,
        }
    }

    structs {
        /// The first word of a lane's program. No word of a program is zero, which `present` ensures.
        LaneHead {
            /// Where the direct schedule's [`ScheduleHead`] is, or zero.
            direct: u16,
            unused: [u8; 5],
            present: u8,
        }

        /// Followed by a [`Tiling`] and the steps.
        ScheduleHead {
            tiled_steps: u16,
            closing_steps: u16,
            protocol: Protocol,
            /// The greatest of any step, which the closing steps have too.
            lag: u8,
            unused: u8,
            present: u8,
        }

        Tiling {
            tile_bytes: u32,
            /// From one part of a message to the next, in its slot.
            part_bytes: u32,
        }

        /// Followed by its operands: each fold's sources and destinations, then the waits and signals. Then
        /// come its extra words.
        Step {
            /// How many of its operands are waits and signals.
            tokens: u8,
            form: Form,
            folds: u8,
            /// Of each fold. Both are zero in one that is [`Role::Listed`].
            sources: u8,
            destinations: u8,
            lag: u8,
            scales: u8,
            extras: u8,
        }

        Operand {
            /// Of a buffer or of scratch. For a message: how many parts it has.
            chunk: u16,
            /// The chunk whose length the fold has.
            extent: u16,
            /// Of a message, which its first part opens and its last finishes, perhaps in a later step. For a buffer:
            /// nonzero if the fold only copies it to the next operand, which may be the same memory.
            part: u16,
            /// The position of the chunk's owner, or of the link's other end. For a far message: the extra word that
            /// has the address of that rank's [`FarLink`] for channel 0.
            peer: u8,
            role: Role,
        }

        /// How a schedule's chunks map to bytes.
        Binding {
            chunk_bytes: u64,
            /// What one replica of a lane handles of each chunk.
            share_bytes: u64,
        }

        /// One rank's part in one call.
        Work {
            workspace: u64,
            inbox: u64,
            input: u64,
            output: u64,
            /// Where the last chunks are cut off.
            bytes: u64,
            staged: Binding,
            direct: Binding,
            /// For `scaling`. For the mean of integers it is `u64::MAX / ranks`.
            scalar: u64,
            fingerprint: u32,
            /// Offset in the workspace of lane 0's program. The others follow at equal distances.
            program: u32,
            lane_words: u16,
            /// For input and output: the table that translates its address for each peer.
            translations: [u16; 2],
            /// In 4-byte words from the start of the workspace. Block `x` has the one `x` places on.
            first_sequence: u16,
            /// Likewise. Zero for a collective.
            first_channel: u8,
            lanes: u8,
            /// Lanes times replicas.
            blocks: u8,
            position: u8,
            /// How many ranks the island has.
            island: u8,
            family: Family,
            format: Format,
            reduction: Reduction,
            scaling: Reduction,
            /// If nonzero, `scalar` is the address of an element of this size.
            scalar_bytes: u8,
            /// The work that the same blocks do next, or zero.
            next: u8,
            /// In the first work of a row: the most blocks that any of its works has.
            columns: u8,
            /// In the first work of a row: whether its blocks count in [`Status::ended`].
            reports_end: u8,
            /// How many sets of lanes the program has. Replicas take them in turn.
            variants: u8,
            /// As the journal has them. With `bytes`, the kinds decide what a direct schedule touches of each buffer.
            track: u16,
            kinds: u32,
            /// Shortens the staged schedule's tiles.
            tile_bytes: u32,
        }

        /// The parameter of `anyccl_run`. Row `y` of the grid starts with work `y`.
        Batch {
            works: [Work; MAX_WORKS],
        }

        /// What never changes for a rank.
        Team {
            /// By position, as this rank addresses them.
            inboxes: [u64; MAX_ISLAND],
            /// By position: the rank, as faults name it.
            members: [u16; MAX_ISLAND],
            /// A [`Status`].
            status: u64,
            /// Added to the address of a program word, gives its original in pinned host memory.
            program_mirror: u64,
            translations: u64,
            scratch: u64,
            /// By [`Log`]. Zero for one that is not kept.
            logs: [u64; 2],
            /// [`Workspace::logged`].
            logged: u64,
            /// Of one channel.
            scratch_bytes: u32,
            /// For collectives.
            channels: u32,
            /// Offset in an inbox of the first FIFO's first slot.
            fifos: u32,
            slot_bytes: u32,
            /// Where a slot's room for these protocols starts. Simple's comes first.
            ll_at: u32,
            ll128_at: u32,
            /// The other ranks of the island.
            neighbours: u32,
            /// Of the communicator.
            ranks: u32,
        }

        Workspace {
            team: Team,
            /// For each channel, twice the number of collectives so far; odd while a launch is using it. Each track of
            /// transfers has the like.
            sequences: [u32; MAX_CHANNELS],
            /// The original of [`Status::ended`], since not every bus has atomic operations.
            ended: u32,
            /// Orders the journal's calls. Each row of a launch takes [`MAX_WORKS`] numbers.
            order: u32,
            /// By [`Log`]: records so far.
            logged: [u32; 2],
        }

        /// One block's part in a call, or one of its steps. Each word has its value above a byte of 128 and the ring's
        /// lap, so the words may arrive in any order.
        Record {
            /// On the device's steady clock.
            start: u64,
            end: u64,
            /// Of the call, or of the step's tile.
            bytes: u64,
            /// As in the call's [`Work`].
            kinds: u64,
            /// The call's number, above a byte each for its blocks, this block and the step's [`Form`].
            place: u64,
        }

        LinkState {
            /// Messages so far.
            sent: u32,
            received: u32,
        }

        /// In pinned host memory, where the host reads and writes it without the driver.
        Status {
            /// A bit for each position whose rank has left the communicator.
            departed: u64,
            fault: u32,
            /// How many blocks that may use far links have ended. For a moment it may show an earlier count.
            ended: u32,
        }

        InboxHead {
            /// Word `p` is written by the probe of the rank at position `p`.
            probes: [u64; MAX_ISLAND],
            /// Nonzero while that block may be touching its peers' buffers.
            inside: [u32; MAX_CHANNELS],
            fault: u32,
            /// A fault that counts only for a call that may touch its peers' buffers.
            bar: u32,
            unused: [u32; 62],
        }

        /// Announces a message.
        Notice {
            /// The call's fingerprint above the message's number.
            stamp: u64,
            /// In the message that offers buffers: the input and the output as the reader addresses them, or zero.
            buffers: [u64; 2],
            /// In that message: what the writer's call is.
            terms: u64,
        }

        Mailbox {
            notices: [Notice; SLOTS],
            /// How many of the owner's messages the peer has consumed.
            credit: u32,
            unused: [u32; 15],
        }

        /// A far link's inbound slots, followed by its outbound ones.
        Room {
            address: u64,
            slot_bytes: u64,
        }

        /// The host writes the first 64 bytes, and kernels the rest. A rank's links lie in the order of their channels.
        FarLink {
            /// A message is in the first if it fits there. They are the same unless the adapter reaches device memory.
            rooms: [Room; 2],
            /// As in a [`Notice`], with each message's length added to the fingerprint.
            stamps_in: [u64; SLOTS],
            /// The last outbound message that has left its slot.
            credit: u32,
            rank: u32,
            unused: u64,

            stamps_out: [u64; SLOTS],
            lengths_out: [u32; SLOTS],
            /// As in a [`LinkState`].
            sent: u32,
            received: u32,
            /// The last inbound messages that a kernel has asked for, and has done with.
            wanted: u32,
            released: u32,
            padding: [u64; 3],
        }

        /// The parameter of `anyccl_probe`, which stores `value` at each nonzero address.
        Probe {
            addresses: [u64; MAX_ISLAND],
            value: u64,
            /// Where to store the device's steady clock, if anywhere.
            clock: u64,
        }
    }
}

const _: () = assert!(size_of::<Batch>() <= 4096 && size_of::<Workspace>().is_multiple_of(size_of::<LinkState>()));
const _: () = assert!(size_of::<FarLink>() == 128);
