//! Where values come from: the environment, then the user's conf file, then the machine's.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, fmt};

use super::table::{DEFAULT_SYSTEM_CONF_FILE, SYSTEM_CONF_FILE, USER_CONF_FILE};
use super::{Setting, Settings, TABLE, conf_file};
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Environment,
    File { path: PathBuf, line: usize },
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Environment => f.write_str("the environment"),
            Self::File { path, line } => write!(f, "{}, line {line}", path.display()),
        }
    }
}

/// A value as it was written. An empty one asks for the default.
#[derive(Clone, Debug)]
pub struct Given {
    pub text: String,
    pub origin: Origin,
}

/// The first value that each setting is given.
#[derive(Debug)]
pub struct Sources(HashMap<&'static str, Given>);

impl Sources {
    pub fn from_env() -> Result<Self> {
        Self::read(env::var_os, env::home_dir(), DEFAULT_SYSTEM_CONF_FILE.into())
    }

    pub(super) fn read(
        variable: impl Fn(&'static str) -> Option<OsString>,
        home: Option<PathBuf>,
        system_file: PathBuf,
    ) -> Result<Self> {
        let given = |text: OsString| Given { text: text.to_string_lossy().trim().into(), origin: Origin::Environment };
        let from_environment = TABLE.iter().filter_map(|setting| Some((setting.name, given(variable(setting.name)?))));
        let mut values: HashMap<_, _> = from_environment.collect();
        let files = [(USER_CONF_FILE, home.map(|home| home.join(".nccl.conf"))), (SYSTEM_CONF_FILE, Some(system_file))];
        for (name, usual) in files {
            let named = variable(name).filter(|path| !path.is_empty()).map(PathBuf::from);
            let Some(path) = named.or(usual.filter(|path| path.exists())) else { continue };
            let unreadable = |cause| Error::InvalidArgument(format!("{name}: cannot read {}: {cause}", path.display()));
            for (name, given) in conf_file::assignments(&conf_file::read(&path).map_err(unreadable)?, &path)? {
                if ![USER_CONF_FILE, SYSTEM_CONF_FILE].contains(&name) {
                    values.entry(name).or_insert(given);
                }
            }
        }
        Ok(Self(values))
    }

    pub fn given(&self, setting: &Setting) -> Option<&Given> {
        self.0.get(setting.name)
    }

    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        for setting in TABLE {
            let Some(Given { text, origin }) = self.given(setting).filter(|it| !it.text.is_empty()) else { continue };
            let stored = match text.contains(char::REPLACEMENT_CHARACTER) {
                true => Err(format!("{:?} is not UTF-8", setting.shown(text))),
                false => (setting.store)(&mut settings, text),
            };
            stored.map_err(|cause| origin.refusal(setting.name, &cause))?;
        }
        Ok(settings)
    }
}

impl Origin {
    pub(super) fn refusal(&self, name: &str, cause: &str) -> Error {
        Error::InvalidArgument(format!("{name}: {cause} (set in {self})"))
    }
}
