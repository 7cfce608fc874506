use anyhow::{Context, Result, ensure};
use comfy_table::{CellAlignment, presets};
use serde_json::json;
use weir_core::SystemClock;
use weir_core::words::grouped;
use weir_inspect::{Facts, Finding, Partition, Table, TableOptions, Times, size, span};
use weir_log::kafka::{ForeignTopic, KafkaOptions};
use weir_store_clickhouse::ForeignServer;

use super::{conclude, counted, printable, printable_lines};
use crate::cli::{Destination, Inspect, Serve};
use crate::config::{self, Config};

const NAMED_PARTITIONS: usize = 10;

pub fn run(arguments: Inspect) -> Result<()> {
    let Inspect { since, watch, max_delay, max_silence, .. } = arguments;
    let times = Times { since, watch, max_delay, max_silence };
    let mut config = config::load(Serve { config: arguments.config.clone(), ..Serve::default() })?;
    let kafka = kafka_options(&arguments, &mut config)?;
    let facts = tokio::runtime::Runtime::new()?.block_on(async {
        let table = open_table(&arguments, &config).await?;
        let mut topic = ForeignTopic::open(kafka, &arguments.topic)?;
        anyhow::Ok(weir_inspect::gather(&mut topic, table.as_ref(), times, &SystemClock).await?)
    })?;
    let mut findings = weir_inspect::judge(&facts, times);
    findings.retain(|finding| !arguments.ignore.iter().any(|kind| kind == finding.kind.name()));
    let text = if arguments.json {
        let Inspect { topic, group, .. } = &arguments;
        let all = json!({"topic": topic, "group": group, "findings": findings, "facts": facts});
        format!("{all:#}\n")
    } else {
        let text =
            [figures(&arguments, &facts), partitions(&facts), verdict(&findings)].join("\n\n");
        printable_lines(&text) + "\n"
    };
    conclude(text, findings.is_empty())
}

fn kafka_options(arguments: &Inspect, config: &mut Config) -> Result<KafkaOptions> {
    let given = arguments.brokers.as_deref().map(str::trim).filter(|it| !it.is_empty());
    config.kafka.brokers = given.map(String::from).or(config.kafka.brokers.take());
    let options = config.kafka_options().context("pass --brokers, or set WEIR_KAFKA_BROKERS")?;
    Ok(KafkaOptions { group: arguments.group.clone(), ..options })
}

async fn open_table(arguments: &Inspect, config: &Config) -> Result<Option<Table>> {
    let Destination { table: Some(table), clickhouse, .. } = &arguments.destination else {
        return Ok(None);
    };
    let (settings, columns) = (config.clickhouse_options(), &arguments.destination);
    let url = clickhouse.clone().unwrap_or(settings.url);
    ensure!(!url.is_empty(), "--table needs --clickhouse, or WEIR_CLICKHOUSE_URL");
    let (database, name) = table.split_once('.').unwrap_or(("default", table));
    let options = TableOptions {
        name: name.into(),
        partition_column: columns.partition_column.clone(),
        offset_column: columns.offset_column.clone(),
        time_column: columns.time_column.clone(),
        topic: columns.topic_column.clone().map(|column| (column, arguments.topic.clone())),
    };
    let server = ForeignServer::new(url, settings.ca_file, database.into())?;
    Ok(Some(Table::open(server, options).await?))
}

fn figures(arguments: &Inspect, facts: &Facts) -> String {
    let (sample, sizes) = (&facts.sample, &facts.sample.sizes);
    let mut lines = vec![
        format!(
            "Topic {}, group {}: the last {}, with commits watched for {}.",
            printable(&arguments.topic),
            printable(&arguments.group),
            span(arguments.since.as_secs()),
            span(arguments.watch.as_secs())
        ),
        format!(
            "Sampled {}, {} with no key. Values: median {}, p99 {}, largest {}.",
            counted(sample.records, "record"),
            grouped(sample.keyless),
            size(sizes.median_bytes),
            size(sizes.p99_bytes),
            size(sizes.max_bytes)
        ),
    ];
    lines.extend(facts.notes.iter().cloned());
    lines.join("\n")
}

fn partitions(facts: &Facts) -> String {
    type Cell = fn(&Partition) -> Option<String>;
    let of_topic: [(&str, Cell); 7] = [
        ("partition", |it| Some(it.partition.to_string())),
        ("end", |it| Some(it.end.to_string())),
        ("commit", |it| Some(it.commit?.to_string())),
        ("lag", |it| Some(grouped(it.lag))),
        ("oldest unread", |it| it.unread?.age_seconds.map(span)),
        ("newest", |it| it.newest_age_seconds.map(span)),
        ("bytes", |it| it.bytes.map(size)),
    ];
    let of_table: [(&str, Cell); 4] = [
        ("table behind", |it| it.stored.as_ref()?.awaited?.age_seconds.map(span)),
        ("rows", |it| Some(grouped(it.stored.as_ref()?.rows))),
        ("distinct", |it| Some(grouped(it.stored.as_ref()?.distinct_offsets))),
        ("missing", |it| Some(grouped(it.stored.as_ref()?.missing))),
    ];
    let has_table = facts.partitions.iter().any(|it| it.stored.is_some());
    let columns = of_topic.iter().chain(of_table.iter().filter(|_| has_table));
    let mut table = comfy_table::Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header(columns.clone().map(|(name, _)| name));
    for partition in &facts.partitions {
        table.add_row(columns.clone().map(|(_, cell)| cell(partition).unwrap_or("-".into())));
    }
    table.column_iter_mut().for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.to_string()
}

fn verdict(findings: &[Finding]) -> String {
    if findings.is_empty() {
        return "Nothing found.".into();
    }
    let paragraphs = findings.iter().map(|finding| {
        let named = finding.partitions.iter().take(NAMED_PARTITIONS).map(u32::to_string);
        let named = Vec::from_iter(named).join(", ");
        let place = match finding.partitions.len() {
            0 => String::new(),
            1 => format!(" (partition {named})"),
            2..=NAMED_PARTITIONS => format!(" (partitions {named})"),
            all => format!(" (partitions {named} and {} more)", all - NAMED_PARTITIONS),
        };
        format!("{}{place}\n  {}\n\n", finding.kind.name(), finding.message.replace('\n', "\n  "))
    });
    format!("{}{}.", String::from_iter(paragraphs), counted(findings.len() as u64, "finding"))
}
