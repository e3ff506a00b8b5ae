//! What the host and the device source share. The device sees it as `abi.h`.
//!
//! A rank's *inbox* is the memory that the ranks of its island write. It holds an [`InboxHead`], then a [`Mailbox`]
//! for each channel and rank, then the FIFO slots. Its *workspace* is private device memory: a [`Workspace`], then a
//! [`LinkState`] for each channel and rank, the translation tables, the programs, and each channel's scratch.
//! The channels of transfers follow those of the collectives, and have no scratch.
//!
//! A link to a rank of another island is a [`FarLink`] in pinned host memory, where a proxy thread plays that rank.

crate::declare::shared! {
    constants {
        MAX_RANKS = 64;
        /// For collectives.
        MAX_CHANNELS = 64;
        MAX_TRANSFER_CHANNELS = 8;
        /// Messages that a FIFO holds.
        SLOTS = 2;
        /// Of LL128: data, and then a flag.
        LINE_BYTES = 128;
        LINE_DATA_BYTES = 120;
        /// As many as fit the 4 KiB that every driver allows for kernel parameters.
        MAX_WORKS = 36;
        /// Of one lane, in 8-byte words.
        MAX_PROGRAM_WORDS = 2048;
        MAX_OPERANDS = 256;
        MAX_FOLDS = 64;
        /// In [`Work::translations`]: the peers cannot reach this buffer.
        UNREACHABLE = 0xffff;
        /// In [`Team::positions`]: the rank is on another island.
        FAR = 0xff;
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
        }

        /// Memory comes before messages.
        Role {
            /// A chunk of a rank's input.
            Input,
            /// A chunk of a rank's output.
            Output,
            Scratch,
            FifoIn,
            FifoOut,
            Wait,
            Signal,
        }

        /// What an operand's thread finds out for the whole fold.
        Duty {
            None,
            /// The fold's length.
            Measure,
            /// Likewise, but that is zero if the next operand, to which this one is copied, is the same memory.
            MeasureCopy,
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

        /// Followed by its operands: each fold's sources and destinations, then the waits and signals.
        Step {
            /// How many of its operands are waits and signals.
            tokens: u8,
            form: Form,
            folds: u8,
            /// Of each fold.
            sources: u8,
            destinations: u8,
            lag: u8,
            scales: u8,
            present: u8,
        }

        Operand {
            /// Of a buffer or of scratch. For a message: how many parts it has.
            chunk: u8,
            role: Role,
            /// The owner of the chunk, or the other end of the link.
            rank: u8,
            /// Of a message. Part 0 stands for the whole.
            part: u8,
            fold: u8,
            /// The chunk whose length the fold has.
            extent: u8,
            duty: Duty,
            present: u8,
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
            /// Block `x` has the sequence and the channel `x` places after these. Both are zero for a collective.
            first_sequence: u16,
            first_channel: u8,
            lanes: u8,
            /// Lanes times replicas.
            blocks: u8,
            rank: u8,
            ranks: u8,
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
            /// With `bytes`, they decide what a direct schedule touches of each buffer.
            collective: u8,
            root: u8,
            /// In the first work of a row: whether its blocks count in [`Status::ended`].
            reports_end: u8,
            unused: u8,
        }

        /// The parameter of `anyccl_run`. Row `y` of the grid starts with work `y`.
        Batch {
            works: [Work; MAX_WORKS],
        }

        /// What never changes for a rank.
        Team {
            /// The inboxes of the island, by rank, as this rank addresses them.
            inboxes: [u64; MAX_RANKS],
            /// By rank: its position in the island, or [`FAR`].
            positions: [u8; MAX_RANKS],
            /// In pinned host memory: for each channel and rank, the address of its [`FarLink`] once there is one.
            far_links: u64,
            /// A [`Status`].
            status: u64,
            /// Added to the address of a program word, gives its original in pinned host memory.
            program_mirror: u64,
            translations: u64,
            scratch: u64,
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
            unused: u32,
        }

        Workspace {
            team: Team,
            /// For each channel of each track, twice the number of calls so far; odd while a launch is using it.
            sequences: [u32; MAX_CHANNELS + 2 * MAX_RANKS * MAX_TRANSFER_CHANNELS],
            /// The original of [`Status::ended`], since not every bus has atomic operations.
            ended: u32,
            unused: u32,
        }

        LinkState {
            /// Messages so far.
            sent: u32,
            received: u32,
            /// Its entry in [`Team::far_links`], from its first message on.
            far_link: u64,
        }

        /// In pinned host memory, where the host reads and writes it without the driver.
        Status {
            /// A bit for each rank of the island that has left the communicator.
            departed: u64,
            fault: u32,
            /// How many blocks that may use far links have ended. For a moment it may show an earlier count.
            ended: u32,
        }

        InboxHead {
            /// Word `r` is written by rank `r`'s probe.
            probes: [u64; MAX_RANKS],
            /// Nonzero while that block may be touching its peers' buffers.
            inside: [u32; MAX_CHANNELS],
            fault: u32,
            unused: [u32; 63],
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
            /// Only from a kernel to its proxy: the last message that it has asked for, and the lengths of its own.
            wanted: u32,
            lengths: [u32; SLOTS],
            unused: [u32; 12],
        }

        /// Followed by the inbound slots, and then the outbound ones.
        FarLink {
            /// Written by the proxy, which adds each message's length to the fingerprint in its stamp.
            inbound: Mailbox,
            outbound: Mailbox,
        }

        /// The parameter of `anyccl_probe`, which stores `value` at each nonzero address.
        Probe {
            addresses: [u64; MAX_RANKS],
            value: u64,
        }
    }
}

const _: () = assert!(size_of::<Batch>() <= 4096 && size_of::<Workspace>().is_multiple_of(size_of::<LinkState>()));
