//! The `weir` binary: settings, wiring and commands.

mod cli;
mod commands;
mod config;
mod wiring;

use std::process::ExitCode;

use clap::Parser;

use self::cli::{Cli, Command};

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve(arguments) => wiring::serve(arguments),
        Command::Demo(arguments) => commands::demo::run(arguments),
        Command::Sql(arguments) => commands::sql::run(arguments),
        Command::Status(arguments) => commands::status::run(arguments),
        Command::Doctor(arguments) => commands::doctor::run(arguments),
        Command::Drill => commands::drill::run(),
        Command::Audit(arguments) => commands::audit::run(arguments),
        Command::Trace(arguments) => commands::trace::run(arguments),
        Command::Tail(arguments) => commands::tail::run(arguments),
        Command::Alerts(arguments) => commands::alerts::run(arguments),
        Command::Inspect(arguments) => commands::inspect::run(arguments),
        Command::Import(arguments) => commands::import::run(arguments),
        Command::Export(arguments) => commands::export::run(arguments),
        Command::Destination(arguments) => commands::destination::run(arguments),
        Command::Backup(arguments) => commands::backup::run(arguments),
        Command::Bucket(arguments) => commands::bucket::run(arguments),
        Command::Apply(arguments) => commands::setup::apply(arguments),
        Command::Setup(server) => commands::setup::show(server),
        Command::Rules(arguments) => commands::setup::rules::run(arguments),
        Command::Plan(arguments) => commands::setup::plan::run(arguments),
        Command::Source(arguments) => commands::setup::named::sources(arguments),
        Command::View(arguments) => commands::view::run(arguments),
        Command::Events(arguments) => commands::erase::events(arguments),
        Command::Quarantine(arguments) => commands::quarantine::run(arguments),
        Command::Person(arguments) => commands::person::run(arguments),
        Command::Reference(arguments) => commands::reference::run(arguments),
        Command::Windows(arguments) => commands::summaries::windows(arguments),
        Command::Catalog(arguments) => commands::summaries::catalog(arguments),
        Command::Project(arguments) => commands::project::run(arguments),
        Command::Token(arguments) => commands::access::tokens(arguments),
        Command::AuditLog(arguments) => commands::access::audit_log(arguments),
        Command::Block(arguments) => commands::access::block(arguments),
        Command::Upstream(arguments) => commands::upstream::run(arguments),
        Command::Transform(arguments) => commands::transform::run(arguments),
        Command::Overflow(arguments) => commands::overflow::run(arguments),
        Command::Node(arguments) => commands::nodes::run(arguments),
        Command::Store(arguments) => commands::store::run(arguments),
        Command::Completions { shell } => commands::completions::run(shell),
        Command::DrillServer(arguments) => commands::drill::serve(arguments),
        Command::QueryWorker => weir_query::work(weir_process::confine_query).map_err(Into::into),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<commands::ReaderLeft>() => ExitCode::SUCCESS,
        // Findings exit with 3, since 1 means that the command failed, and 2 wrong arguments.
        Err(error) if error.is::<commands::Findings>() => ExitCode::from(3),
        Err(error) => {
            eprintln!("error: {}", commands::printable_lines(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
