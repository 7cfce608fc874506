//! Weir's benchmarks. Each compares with a baseline from the same run, and `docs/benchmark.md`
//! gives their methods. The soak measures nothing: it passes or fails.

mod bucket;
mod clickhouse;
mod commits;
mod compare;
mod destination;
mod floor;
mod import;
mod latency;
mod links;
mod load;
mod owners;
mod pipeline;
mod plan;
mod process;
mod queries;
mod scale;
mod server;
mod soak;
mod tables;
mod workload;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Benchmark {
    /// Measure a real server's cost, from HTTP request to readable row
    Pipeline(pipeline::Arguments),
    /// The CPU cost of two builds that take the same requests at the same time
    Compare(compare::Arguments),
    /// The time to acknowledge and to read at a steady rate, and memory at rest
    Latency(latency::Arguments),
    /// Speed, memory and a restart, with a long history and with a tenth of it
    Scale(scale::Arguments),
    /// Common queries, beside ClickHouse and DuckDB
    Queries(queries::Arguments),
    /// The same queries on 200 million events, and on a twentieth of them
    Growth(queries::growth::Arguments),
    /// A cluster's CPU, queries, bytes read and erasure, beside plain tables in its ClickHouse
    Tables(tables::Arguments),
    /// Queries on the same events, with many links between ids and with a hundredth of them
    Links(links::Arguments),
    /// A commit to the store, with many parts and with 100
    Commits(commits::Arguments),
    /// The CPU, delay and memory of a Delta destination
    Destination(destination::Arguments),
    /// The cost of a tracking plan and of learning volumes, and memory with made-up names
    Plan(plan::Arguments),
    /// Ingest, takeover, cold queries and requests with a bucket that is 30 ms away
    Bucket(bucket::Arguments),
    /// `weir import` of a file and of one ten times as long, while live events arrive
    Import(import::Arguments),
    /// The cost of reading and updating persons, on the Kafka in WEIR_KAFKA_BROKERS
    Owners,
    /// Healthy, bursty load and rebalances, which must raise no alert
    ///
    /// It needs empty services, in WEIR_KAFKA_BROKERS, WEIR_CLICKHOUSE_URL, WEIR_POSTGRES_URL and
    /// WEIR_ETCD_ENDPOINTS. All other parts of Weir keep their default settings.
    Soak(soak::Arguments),
}

fn main() -> Result<()> {
    match Benchmark::parse() {
        Benchmark::Pipeline(arguments) => pipeline::run(arguments),
        Benchmark::Compare(arguments) => compare::run(arguments),
        Benchmark::Latency(arguments) => latency::run(&arguments),
        Benchmark::Scale(arguments) => scale::run(&arguments),
        Benchmark::Queries(arguments) => queries::run(&arguments),
        Benchmark::Growth(arguments) => queries::growth::run(&arguments),
        Benchmark::Tables(arguments) => tables::run(&arguments),
        Benchmark::Links(arguments) => links::run(&arguments),
        Benchmark::Commits(arguments) => {
            tokio::runtime::Runtime::new()?.block_on(commits::run(arguments))
        }
        Benchmark::Destination(arguments) => destination::run(&arguments),
        Benchmark::Plan(arguments) => plan::run(&arguments),
        Benchmark::Bucket(arguments) => bucket::run(&arguments),
        Benchmark::Import(arguments) => import::run(&arguments),
        Benchmark::Owners => tokio::runtime::Runtime::new()?.block_on(owners::run()),
        Benchmark::Soak(arguments) => soak::run(&arguments),
    }
}
