//! Weir's benchmarks. Each compares with a baseline from the same run, and `docs/benchmark.md`
//! gives their methods.

mod floor;
mod load;
mod owners;
mod pipeline;
mod server;
mod workload;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Benchmark {
    /// A real server, from HTTP request to readable row
    Pipeline(pipeline::Arguments),
    /// Owners of persons, on the Kafka in WEIR_KAFKA_BROKERS
    Owners,
}

fn main() -> Result<()> {
    match Benchmark::parse() {
        Benchmark::Pipeline(arguments) => pipeline::run(arguments),
        Benchmark::Owners => tokio::runtime::Runtime::new()?.block_on(owners::run()),
    }
}
