//! Every setting. `docs/settings.md` is held against this table.

use super::Settings;
use super::kinds::Kind;

pub const USER_CONF_FILE: &str = "NCCL_CONF_FILE";
pub const SYSTEM_CONF_FILE: &str = "ANYCCL_SYSTEM_CONF_FILE";
pub const DEFAULT_SYSTEM_CONF_FILE: &str = "/etc/nccl.conf";
pub const SECRET: &str = "ANYCCL_SECRET";
pub const LOG_FILE: &str = "NCCL_DEBUG_FILE";

#[derive(Debug)]
#[non_exhaustive]
pub struct Setting {
    pub name: &'static str,
    /// The values that it takes, in words.
    pub kind: &'static str,
    /// In words too.
    pub default: &'static str,
    pub meaning: &'static str,
    pub(super) store: fn(&mut Settings, &str) -> Result<(), String>,
}

impl Setting {
    /// A value as it may be printed.
    pub fn shown<'a>(&self, text: &'a str) -> &'a str {
        if self.name == SECRET { "(hidden)" } else { text }
    }
}

const fn kind_of<T: Kind>(_field: fn(&Settings) -> &T) -> &'static str {
    T::WORDS
}

/// A row is `name => field, default, meaning;`. The field's type gives the kind.
macro_rules! table {
    ($($name:expr => $($field:ident).+, $default:expr, $meaning:literal;)*) => {
        &[$(Setting {
            name: $name,
            kind: kind_of(|settings| &settings.$($field).+),
            default: $default,
            meaning: $meaning,
            store: |settings, text| Kind::parse(text).map(|value| settings.$($field).+ = value),
        },)*]
    };
}

/// Of two settings for one field, the later wins.
pub static TABLE: &[Setting] = table! {
    "ANYCCL_BACKEND" => backend, "a GPU if there is one",
        "The backend of ranks whose device is not given, as in the C API.";
    "ANYCCL_REPRODUCIBLE" => config.reproducible, "0",
        "Reduce only with algorithms that fold each element once, in rank order.";
    "ANYCCL_PLANS" => config.plans, "none", "A folder of MSCCL and MSCCL++ plans that serve the calls within their ranges.";
    "NCCL_ALGO" => config.algorithms, "by size", "The algorithms that collectives may use.";
    "NCCL_PROTO" => config.protocols, "by size", "The protocols that collectives and transfers may use.";
    "ANYCCL_TUNING_FILE" => config.tuning_file, "none", "A table of measured choices, from `anyccl tune`.";
    "NCCL_P2P_DISABLE" => config.p2p_disabled, "0",
        "GPU ranks go through pinned host memory, and map none of each other's.";
    "NCCL_BUFFSIZE" => config.fifo_bytes, "by the number of ranks",
        "The most bytes in the FIFO from one peer on one channel.";
    "NCCL_MIN_NCHANNELS" => config.min_channels, "none", "An older name of `NCCL_MIN_CTAS`, which wins.";
    "NCCL_MAX_NCHANNELS" => config.max_channels, "none", "An older name of `NCCL_MAX_CTAS`, which wins.";
    "NCCL_MIN_CTAS" => config.min_channels, "none",
        "The fewest thread blocks that a GPU rank has for a large collective.";
    "NCCL_MAX_CTAS" => config.max_channels, "none",
        "The most thread blocks that a GPU rank uses for a collective.";
    "NCCL_COMM_BLOCKING" => blocking, "as `ncclConfig_t` says", "Whether the C API's communicators block.";
    "ANYCCL_INIT_TIMEOUT" => config.init_timeout, "10 min",
        "How long to wait for the other ranks to join or split.";
    "ANYCCL_HEARTBEAT_TIMEOUT" => config.heartbeat_timeout, "60 s",
        "How long a rank may be frozen or cut off.";
    "ANYCCL_CALL_TIMEOUT" => config.call_timeout, "never",
        "How long a call may wait for a rank that is alive but late.";
    "ANYCCL_LATE_WARNING" => config.late_warning, "30 s",
        "After how long such a wait is logged.";
    "NCCL_DEBUG" => verbosity, "WARN", "What the C library and the command log.";
    LOG_FILE => log_file, "standard error",
        "The file that they append the log to. `%h` is the host's name and `%p` the process id.";
    "ANYCCL_PROFILE" => profiling.folder, "none", "The folder in which each process records its profile.";
    "ANYCCL_PROFILE_EVENTS" => profiling.events, "0", "How many events of a timeline each process keeps there.";
    "ANYCCL_PROFILE_SUMMARY" => profiling.summary, "1", "Whether the last process to exit prints the summary.";
    USER_CONF_FILE => user_conf_file, "~/.nccl.conf", "The user's conf file. Only the environment can set it.";
    SYSTEM_CONF_FILE => system_conf_file, DEFAULT_SYSTEM_CONF_FILE, "The machine's conf file. Likewise.";
    "NCCL_SOCKET_IFNAME" => config.network.interfaces, "any", "The network interfaces to use.";
    "NCCL_SOCKET_FAMILY" => config.network.family, "either", "The version of IP to use.";
    "NCCL_NSOCKS_PERTHREAD" => config.network.sockets_per_thread, "4 between machines, else 1",
        "The sockets that a TCP pipe spreads long messages over.";
    "NCCL_SOCKET_NTHREADS" => config.network.socket_threads, "1",
        "Multiplies those sockets, and sets them if it stands alone. It starts no thread.";
    "NCCL_COMM_ID" => config.network.root, "none", "Where rank 0 listens, in place of a shared unique id.";
    SECRET => config.network.secret, "the file ~/.anyccl/secret",
        "What ranks prove to each other where no unique id is passed round.";
    "NCCL_HOSTID" => config.network.host_id, "the machine's own", "Ranks with equal values share a machine.";
    "NCCL_SHM_DISABLE" => config.network.shm_disabled, "0", "Do not connect ranks through shared memory.";
    "NCCL_IB_DISABLE" => config.network.ib_disabled, "0", "Do not use InfiniBand or RoCE.";
    "NCCL_IB_HCA" => config.network.ib_adapters, "any", "The RDMA adapters and ports to use.";
    "NCCL_NET" => config.network.transport, "the best", "The network transport to use.";
    "NCCL_NET_GDR_LEVEL" => config.network.gdr_level, "PHB",
        "How far from a GPU its network adapter may be, and still use the GPU's memory.";
    "NCCL_TOPO_FILE" => config.network.topology_file, "none",
        "An XML file that describes the machine, and overrides what is detected.";
    "NCCL_TOPO_DUMP_FILE" => config.network.topology_dump_file, "none", "Where rank 0 writes its machine.";
};
