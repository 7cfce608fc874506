//! Loads settings from defaults, a file, `WEIR_*` variables and flags. Later sources win.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use encoding_rs_io::DecodeReaderBytes;
use figment::Figment;
use figment::providers::Serialized;
use toml::{Table, Value};

use super::Config;

pub(super) const DEFAULTS: &str = include_str!("defaults.toml");
/// Variables that the command line reads, and that are not settings.
const OTHER_VARIABLES: [&str; 4] = ["WEIR_CONFIG", "WEIR_URL", "WEIR_TOKEN", "WEIR_PROJECT"];

#[derive(Args, Default)]
#[command(after_help = "Every setting is in docs/configuration.md.")]
pub struct Serve {
    /// Where everything is kept [default: ./weir-data]
    #[arg(long, value_name = "DIR")]
    pub data: Option<String>,
    /// Where SDKs send events [default: 127.0.0.1:8000]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// Where the console, the admin API and metrics are [default: 127.0.0.1:8001]
    #[arg(long, value_name = "ADDR")]
    pub admin: Option<String>,
    /// Where psql and BI tools read, with a read token or the admin token as password
    #[arg(long, value_name = "ADDR")]
    pub postgres_listen: Option<String>,
    /// A project key that deployed SDKs use already [default: a random one]
    #[arg(long)]
    pub key: Option<String>,
    /// The roles: any of capture, pipeline and identity, or worker alone [default:
    /// capture,pipeline]
    #[arg(long, value_name = "ROLE,...", value_delimiter = ',')]
    pub role: Vec<String>,
    /// Replicate to s3://, gs://, az:// or file://. An empty --data takes over what the bucket holds
    #[arg(long, value_name = "URL")]
    pub bucket: Option<String>,
    /// With an empty --data, take the bucket over even from a server that is alive
    #[arg(long, conflicts_with = "read_only")]
    pub take_over: bool,
    /// Only answer SQL from the bucket, beside the server that has it
    #[arg(long)]
    pub read_only: bool,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE", env = "WEIR_CONFIG")]
    pub config: Option<PathBuf>,
}

pub fn load(flags: Serve) -> Result<Config> {
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    layer(flags, std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))))
}

pub fn layer(flags: Serve, variables: impl Iterator<Item = (String, String)>) -> Result<Config> {
    let defaults = leaves(DEFAULTS.parse()?);
    // Each entry is (source, (dotted name, value)). The source is named in errors.
    let mut layers = Vec::new();
    if let Some(path) = &flags.config {
        let source = path.display().to_string();
        let values = read_file(path).context(source.clone())?;
        layers.extend(values.into_iter().map(|it| (source.clone(), it)));
    }
    for (name, text) in variables.filter(|(name, _)| is_setting(name)) {
        layers.push((name.clone(), read_variable(&name, &text, &defaults).context(name)?));
    }
    let Serve { data, listen, admin, postgres_listen, key, role, bucket, read_only, .. } = flags;
    layers.extend(bucket.map(|it| ("--bucket".into(), ("bucket.url".into(), it.into()))));
    layers.extend(
        read_only.then(|| ("--read-only".into(), ("bucket.read_only".into(), true.into()))),
    );
    layers.extend((!role.is_empty()).then(|| ("--role".into(), ("role".into(), role.into()))));
    let names = ["data", "listen", "admin", "postgres_listen", "key"];
    for (name, text) in names.into_iter().zip([data, listen, admin, postgres_listen, key]) {
        layers.extend(
            text.map(|it| (format!("--{}", name.replace('_', "-")), (name.into(), it.into()))),
        );
    }
    let mut merged = Figment::from(Serialized::defaults(DEFAULTS.parse::<Table>()?));
    let mut config: Config = merged.extract()?;
    for (source, (name, value)) in layers {
        let mut client = std::mem::take(&mut config.kafka.client);
        // Pass `kafka.client.*` names through unchecked, since librdkafka validates them.
        if let Some(name) = name.strip_prefix("kafka.client.") {
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            client.insert(name.into(), text);
        } else {
            let is_known = defaults.iter().any(|it| it.0 == name);
            ensure!(
                is_known,
                "{source}: there is no setting `{name}`; docs/configuration.md lists them"
            );
            // Checked one at a time, so that an error names its source even if a later layer wins.
            merged = merged.merge((&name, value));
            config = merged
                .extract()
                .map_err(|it| anyhow!("{source}: `{name}` is wrong: {}", it.kind))?;
        }
        config.kafka.client = client;
    }
    config.bucket.replaces_live_server = flags.take_over;
    Ok(config)
}

/// Whether a variable is a setting, unlike those Kubernetes sets for a service, like `WEIR_PORT`.
fn is_setting(name: &str) -> bool {
    let is_service_link = name.split('_').any(|word| ["PORT", "SERVICE"].contains(&word));
    name.starts_with("WEIR_") && !is_service_link && !OTHER_VARIABLES.contains(&name)
}

/// Flattens a TOML table into pairs of a dotted name and a value.
fn leaves(table: Table) -> Vec<(String, Value)> {
    let leaves_of = |(name, value)| match value {
        Value::Table(inner) => {
            leaves(inner).into_iter().map(|(rest, it)| (format!("{name}.{rest}"), it)).collect()
        }
        value => vec![(name, value)],
    };
    table.into_iter().flat_map(leaves_of).collect()
}

fn read_file(path: &Path) -> Result<Vec<(String, Value)>> {
    let text = io::read_to_string(DecodeReaderBytes::new(File::open(path)?))?;
    // Report only the line number: the parser's full error quotes the line, which may hold a token.
    text.parse().map(leaves).map_err(|error: toml::de::Error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        anyhow!("line {}: {}", before.split(|byte| *byte == b'\n').count(), error.message())
    })
}

/// Parses an environment variable into a setting's name and value. A `_` in its name may stand for
/// `.` or `_`, so the name is matched against the known settings.
fn read_variable(
    variable: &str,
    text: &str,
    defaults: &[(String, Value)],
) -> Result<(String, Value)> {
    if let Some(name) = variable.strip_prefix("WEIR_KAFKA_CLIENT_") {
        let name = name.to_lowercase().replace('_', ".");
        return Ok((format!("kafka.client.{name}"), text.into()));
    }
    let is_it = |name: &str| variable["WEIR_".len()..] == name.replace('.', "_").to_uppercase();
    let (Some((name, default)), text) =
        (defaults.iter().find(|(name, _)| is_it(name)), text.trim())
    else {
        bail!("there is no such setting; docs/configuration.md lists them");
    };
    let value = match default {
        Value::Integer(_) => Value::Integer(text.parse()?),
        Value::Boolean(_) => Value::Boolean(text.parse()?),
        Value::Array(_) => {
            Vec::from_iter(text.split(',').map(str::trim).filter(|it| !it.is_empty())).into()
        }
        _ => text.into(),
    };
    Ok((name.clone(), value))
}
