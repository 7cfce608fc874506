//! Weir's benchmarks. Each compares with a baseline from the same run, and `docs/benchmark.md`
//! gives their methods. The soak measures nothing: it passes or fails.

mod floor;
mod import;
mod load;
mod owners;
mod pipeline;
mod server;
mod soak;
mod workload;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Benchmark {
    /// A real server, from HTTP request to readable row
    Pipeline(pipeline::Arguments),
    /// `weir import` of a file and of one ten times as long, beside live events
    Import(import::Arguments),
    /// Owners of persons, on the Kafka in WEIR_KAFKA_BROKERS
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
        Benchmark::Import(arguments) => import::run(&arguments),
        Benchmark::Owners => tokio::runtime::Runtime::new()?.block_on(owners::run()),
        Benchmark::Soak(arguments) => soak::run(&arguments),
    }
}
