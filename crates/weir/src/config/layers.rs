//! Defaults, then a file, then `WEIR_*` variables, then flags.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytes;
use toml::{Table, Value};

use super::Config;
use crate::cli::Serve;

pub(super) const DEFAULTS: &str = include_str!("defaults.toml");
/// Read by the command line, and no settings.
const OTHER_VARIABLES: [&str; 3] = ["WEIR_CONFIG", "WEIR_URL", "WEIR_PROJECT"];

pub fn load(flags: Serve) -> Result<Config> {
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    layer(flags, std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))))
}

pub fn layer(flags: Serve, variables: impl Iterator<Item = (String, String)>) -> Result<Config> {
    let mut settings =
        Settings { values: leaves(DEFAULTS.parse()?), kafka_client: BTreeMap::new() };
    if let Some(path) = &flags.config {
        settings.set_file(path).with_context(|| path.display().to_string())?;
    }
    for (name, text) in variables.filter(|(name, _)| is_setting(name)) {
        settings.set_variable(&name, &text).context(name)?;
    }
    let Serve { data, listen, admin, postgres_listen, key, role, .. } = flags;
    if !role.is_empty() {
        settings.set("role", role.into()).context("--role")?;
    }
    for (name, text) in [
        ("data", data),
        ("listen", listen),
        ("admin", admin),
        ("postgres_listen", postgres_listen),
        ("key", key),
    ] {
        if let Some(text) = text {
            settings
                .set(name, text.into())
                .with_context(|| format!("--{}", name.replace('_', "-")))?;
        }
    }
    let mut config = settings.to_config()?;
    config.kafka.client = settings.kafka_client;
    Ok(config)
}

/// Kubernetes sets `WEIR_PORT`, `WEIR_SERVICE_HOST` and more for a service named `weir`.
fn is_setting(name: &str) -> bool {
    let is_service_link = name.split('_').any(|word| ["PORT", "SERVICE"].contains(&word));
    name.starts_with("WEIR_") && !is_service_link && !OTHER_VARIABLES.contains(&name)
}

/// Every value under its dotted name.
fn leaves(table: Table) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    for (name, value) in table {
        match value {
            Value::Table(inner) => found
                .extend(leaves(inner).into_iter().map(|(rest, it)| (format!("{name}.{rest}"), it))),
            value => found.extend([(name, value)]),
        }
    }
    found
}

/// Always a valid configuration, so an error belongs to the value that was set last.
struct Settings {
    values: BTreeMap<String, Value>,
    /// Its names are librdkafka's, which checks them itself.
    kafka_client: BTreeMap<String, String>,
}

impl Settings {
    fn set_file(&mut self, path: &Path) -> Result<()> {
        let text = io::read_to_string(DecodeReaderBytes::new(File::open(path)?))?;
        // The library's own message quotes the line, which may hold the token.
        let table = text.parse().map_err(|error: toml::de::Error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            anyhow!("line {}: {}", before.split(|byte| *byte == b'\n').count(), error.message())
        })?;
        leaves(table).into_iter().try_for_each(|(name, value)| self.set(&name, value))
    }

    fn set_variable(&mut self, variable: &str, text: &str) -> Result<()> {
        if let Some(name) = variable.strip_prefix("WEIR_KAFKA_CLIENT_") {
            let name = name.to_lowercase().replace('_', ".");
            return self.set(&format!("kafka.client.{name}"), text.into());
        }
        let is_it = |name: &str| variable["WEIR_".len()..] == name.replace('.', "_").to_uppercase();
        let Some((name, old)) = self.values.iter().find(|(name, _)| is_it(name)) else {
            bail!("there is no such setting; docs/configuration.md lists them");
        };
        let (name, text) = (name.clone(), text.trim());
        let value = match old {
            Value::Integer(_) => Value::Integer(text.parse()?),
            Value::Boolean(_) => Value::Boolean(text.parse()?),
            Value::Array(_) => {
                Vec::from_iter(text.split(',').map(str::trim).filter(|it| !it.is_empty())).into()
            }
            _ => text.into(),
        };
        self.set(&name, value)
    }

    fn set(&mut self, name: &str, value: Value) -> Result<()> {
        if let Some(name) = name.strip_prefix("kafka.client.") {
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            self.kafka_client.insert(name.into(), text);
            return Ok(());
        }
        let Some(slot) = self.values.get_mut(name) else {
            bail!("there is no setting `{name}`; docs/configuration.md lists them");
        };
        *slot = value;
        self.to_config().map(drop).with_context(|| format!("`{name}` is wrong"))
    }

    fn to_config(&self) -> Result<Config> {
        let lines = self.values.iter().map(|(name, value)| format!("{name} = {value}\n"));
        toml::from_str(&String::from_iter(lines))
            .map_err(|error| anyhow!("{}", error.message().trim()))
    }
}
