//! Reads the structs that configure a communicator, a call or the sockets.

use std::ffi::{c_char, c_int};
use std::ops::RangeInclusive;
use std::time::Duration;

use anyccl::settings::Settings;
use anyccl::{Config, Device};

use crate::fork;
use crate::outcome::{Result, invalid, misuse};
use crate::values::{natural, required, text};
use crate::versioned::{Field, Head, MAGIC, Versioned};

const UNSET: c_int = c_int::MIN;
const FLAG: RangeInclusive<c_int> = 0..=1;
const NATURAL: RangeInclusive<c_int> = 0..=c_int::MAX;
const POSITIVE: RangeInclusive<c_int> = 1..=c_int::MAX;

struct Number(&'static str, Field, RangeInclusive<c_int>);

impl Number {
    /// `None` if it is unset, or the struct too old.
    fn read(&self, given: &Versioned) -> Result<Option<c_int>> {
        let Self(name, field, range) = self;
        // SAFETY: the field is an `int`.
        match unsafe { given.get::<c_int>(*field) }.filter(|&value| value != UNSET) {
            Some(value) if !range.contains(&value) => Err(invalid(format_args!("{name} cannot be {value}"))),
            value => Ok(value),
        }
    }
}

/// Reads the settings anew, and starts the log that they ask for. If they are bad, the usual log says so.
pub fn settings() -> Result<Settings> {
    let settings = Settings::from_env().and_then(|settings| settings.install_logger().map(|()| settings));
    Ok(settings.inspect_err(|_| drop(Settings::default().install_logger()))?)
}

pub fn restart_log() -> Result<()> {
    fork::check().and_then(|()| settings()).map(drop)
}

/// What has an effect in an `ncclConfig_t`.
#[derive(Default)]
pub struct Wishes {
    blocking: Option<bool>,
    ctas: [Option<usize>; 2],
}

impl Wishes {
    /// Changes `config`, and returns whether to block. As in NCCL, the settings come first.
    pub fn grant(self, settings: &Settings, config: &mut Config) -> bool {
        config.min_channels = settings.config.min_channels.or(self.ctas[0]);
        config.max_channels = settings.config.max_channels.or(self.ctas[1]);
        settings.blocking.or(self.blocking).unwrap_or(true)
    }
}

/// Hints tune what only NCCL has, so they are checked and no more.
fn check_hints(given: &Versioned, hints: &[Number]) -> Result<()> {
    hints.iter().try_for_each(|hint| hint.read(given).map(drop))
}

fn ctas(given: &Versioned, [least, most]: &[Number; 2]) -> Result<[Option<usize>; 2]> {
    let bounds = [least.read(given)?, most.read(given)?];
    if let [Some(least), Some(most)] = bounds
        && least > most
    {
        return Err(invalid(format_args!("minCTAs is {least} and maxCTAs only {most}")));
    }
    Ok(bounds.map(|bound| bound.map(|count| count as usize)))
}

/// `None` for NULL.
pub unsafe fn wishes(config: *mut Head) -> Result<Option<Wishes>> {
    const BLOCKING: Number = Number("blocking", Field(16, 21400), FLAG);
    const CTAS: [Number; 2] =
        [Number("minCTAs", Field(24, 21700), POSITIVE), Number("maxCTAs", Field(28, 21700), POSITIVE)];
    const HINTS: &[Number] = &[
        Number("cgaClusterSize", Field(20, 21700), NATURAL),
        Number("splitShare", Field(40, 21800), FLAG),
        Number("collnetEnable", Field(56, 22700), FLAG),
        Number("CTAPolicy", Field(60, 22700), 0..=3),
        Number("shrinkShare", Field(64, 22700), FLAG),
        Number("nvlsCTAs", Field(68, 22700), POSITIVE),
        Number("nChannelsPerNetPeer", Field(72, 22800), 1..=64),
        Number("nvlinkCentricSched", Field(76, 22800), FLAG),
        Number("graphUsageMode", Field(80, 22900), 0..=2),
        Number("numRmaCtx", Field(84, 22900), NATURAL),
        Number("maxP2pPeers", Field(88, 23000), POSITIVE),
        Number("graphStreamOrdering", Field(92, 23005), FLAG),
        Number("launchOrderImplicit", Field(96, 23200), FLAG),
        Number("numRmaSig", Field(100, 23200), NATURAL),
        Number("rmaEagerInit", Field(104, 23200), FLAG),
        Number("hostCftMode", Field(108, 23200), 0..=3),
        Number("nvlsHostMode", Field(112, 23200), NATURAL),
    ];
    // SAFETY: the caller's pointer.
    let Some(given) = unsafe { Versioned::new(config, MAGIC, "NCCL_CONFIG_INITIALIZER") }? else { return Ok(None) };
    check_hints(&given, HINTS)?;
    Ok(Some(Wishes { blocking: BLOCKING.read(&given)?.map(|flag| flag == 1), ctas: ctas(&given, &CTAS)? }))
}

/// Refuses an `ncclCollConfig_t` that asks for more than hints.
pub unsafe fn check_call(config: *mut Head) -> Result<()> {
    const CTAS: [Number; 2] = [Number("minCTAs", Field(24, 0), POSITIVE), Number("maxCTAs", Field(28, 0), POSITIVE)];
    const HINTS: &[Number] = &[
        Number("nvlsCTAs", Field(32, 0), POSITIVE),
        Number("cgaClusterSize", Field(36, 0), NATURAL),
        Number("CTAPolicy", Field(52, 0), 0..=3),
    ];
    const IS_FORCED: Number = Number("forceAlgSelection", Field(48, 0), FLAG);
    const SELECTION: Field = Field(40, 0);
    const EVENT: Field = Field(64, 23200);
    // SAFETY: the caller's pointer.
    let Some(given) = unsafe { Versioned::new(config, MAGIC, "NCCL_COLLCONFIG_INITIALIZER") }? else { return Ok(()) };
    ctas(&given, &CTAS).and(check_hints(&given, HINTS))?;
    // SAFETY: they are a string and a handle.
    let (selection, event) = unsafe { (given.get(SELECTION).and_then(|it| text(it)), given.get::<usize>(EVENT)) };
    if IS_FORCED.read(&given)? != Some(0) && selection.is_some() {
        return Err(misuse("anyccl cannot force an algorithm on one call; set NCCL_ALGO, or forceAlgSelection to 0"));
    }
    match event {
        Some(1..) => Err(misuse("anyccl does not record a launchCompletionEvent")),
        _ => Ok(()),
    }
}

/// Refuses an `ncclEncryptionConfig_t` that asks for encryption.
pub unsafe fn check_encryption(config: *mut Head) -> Result<()> {
    // SAFETY: the caller's pointer.
    let given = unsafe { Versioned::new(config, MAGIC, "NCCL_ENCRYPTION_CONFIG_INITIALIZER") }?;
    match Number("mode", Field(16, 0), FLAG).read(&required(given, "config")?)? {
        Some(1) => Err(misuse("anyccl does not encrypt its sockets")),
        _ => Ok(()),
    }
}

/// The device and configuration that an `anycclOptions_t` asks for, over `config`.
pub unsafe fn options(options: *mut Head, mut config: Config) -> Result<(Device, Config)> {
    const BACKEND: Field = Field(16, 0);
    const ALGORITHMS: Field = Field(24, 0);
    const PROTOCOLS: Field = Field(32, 0);
    const DEVICE: Number = Number("device", Field(40, 0), NATURAL);
    const REPRODUCIBLE: Number = Number("reproducible", Field(44, 0), FLAG);
    const ZERO_COPY: Number = Number("zeroCopy", Field(48, 0), FLAG);
    const TIMEOUT: Number = Number("initTimeoutMs", Field(52, 0), POSITIVE);

    // SAFETY: the caller's pointer.
    let Some(given) = unsafe { Versioned::new(options, MAGIC, "ANYCCL_OPTIONS_INITIALIZER") }? else {
        return Ok((Device::current()?, config));
    };
    // SAFETY: it is used only for fields that are strings.
    let string = |field| unsafe { text(given.get::<*const c_char>(field)?) };
    config.algorithms = string(ALGORITHMS).map_or(Ok(config.algorithms), |list| list.parse())?;
    config.protocols = string(PROTOCOLS).map_or(Ok(config.protocols), |list| list.parse())?;
    config.reproducible = REPRODUCIBLE.read(&given)?.map_or(config.reproducible, |flag| flag == 1);
    config.zero_copy = ZERO_COPY.read(&given)?.map(|flag| flag == 1).or(config.zero_copy);
    config.init_timeout = TIMEOUT.read(&given)?.map_or(config.init_timeout, |ms| Duration::from_millis(ms as u64));

    let ordinal = DEVICE.read(&given)?.map(|ordinal| natural(ordinal, "device")).transpose()?;
    let device = match (string(BACKEND), ordinal) {
        (None, None) => Device::current()?,
        (None, Some(ordinal)) => Device::new(Device::current()?.backend(), ordinal)?,
        (Some(name), _) => {
            let backend = name.parse().map_err(|_| invalid(format_args!("there is no backend {name:?}")))?;
            Device::new(backend, ordinal.unwrap_or(0))?
        }
    };
    Ok((device, config))
}
