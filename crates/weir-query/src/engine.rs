//! Runs one query in a worker process.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use futures::StreamExt;
use weir_core::{Clock, SystemClock};
use weir_sql::{Extra, Plan, Store, Table, failure};
use weir_sql_functions::columns::{Reader, arrow_type};
use weir_sql_functions::settings::{Settings, TIME_ZONE};
use weir_sql_functions::{Context, Error, Type, Value, Zone, write_for_api};
use weir_store::sql::{NUMERIC, Note, out_of_memory};

use crate::links::Links;
use crate::pages::Server;
use crate::remote::ClickHouse;
use crate::{QuerySpec, memory, postgres, tables};

/// The stack size, large because planning and evaluation recurse. Only pages in use take memory.
const STACK_BYTES: usize = 256 << 20;

/// Reads a [`QuerySpec`] from standard input and writes the answer to standard output. `cap_memory`
/// must make allocations fail once the process holds that many bytes.
pub fn work(cap_memory: impl FnOnce(usize) -> io::Result<()>) -> io::Result<()> {
    let spec: QuerySpec =
        serde_json::from_str(&io::stdin().lines().next().transpose()?.unwrap_or_default())?;
    cap_memory(spec.memory_bytes)?;
    let worker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || run(&spec))?;
    worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn run(spec: &QuerySpec) -> io::Result<()> {
    let server = Server::listen()?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .enable_time()
        .build()?;
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let ended = match (runtime.block_on(answer(spec, &server, &mut out)), server.unreadable.get()) {
        // Report an unreadable data file directly, since DataFusion wraps it in its own errors.
        (_, Some(cause)) => Err(Error::new("XX001", cause)),
        (ended, None) => ended.map_err(|error| explain(&error, spec)),
    };
    // Do not wait for threads that are still computing rows beyond a `LIMIT`.
    // Shutting down would detach those threads as they exit. With stacks this large, glibc can then
    // read a thread's descriptor after it is unmapped (its bug 19951), and crash the query.
    std::mem::forget(runtime);
    out.write_all(&match ended {
        Ok(rows) => Note::Rows(rows).line(),
        Err(error) if spec.postgres.is_some() => postgres::error_line(&error)?,
        Err(error) => Note::Error(error.to_string()).line(),
    })?;
    out.flush()
}

fn explain(error: &DataFusionError, spec: &QuerySpec) -> Error {
    match (error.find_root(), weir_sql::user_error(error)) {
        (DataFusionError::ResourcesExhausted(_), _) => {
            Error::new("53200", out_of_memory(spec.memory_bytes))
        }
        (_, Some(error)) => error.clone(),
        _ => {
            // A user cannot act on DataFusion's error, so it goes to the server's log.
            eprintln!("{error}");
            Error::unsupported("this combination of clauses")
                .hint("The server's log says what the engine lacks")
        }
    }
}

async fn answer(spec: &QuerySpec, server: &Arc<Server>, out: &mut impl Write) -> Result<u64> {
    let mut tables = tables::all(spec);
    if !spec.views.is_empty() {
        let context = Arc::new(context(spec, &tables).map_err(failure)?);
        tables::add_views(&mut tables, spec, &context);
    }
    let context = Arc::new(context(spec, &tables).map_err(failure)?);
    let parameters =
        spec.postgres.as_ref().map_or(Ok(Vec::new()), postgres::parameters).map_err(failure)?;
    let plan = Plan::new(&spec.query.sql, &tables, context.clone(), parameters).map_err(failure)?;
    let types = Vec::from_iter(plan.columns.iter().map(|it| it.1.clone()));
    let given =
        spec.postgres.as_ref().map_or(Some(0), |call| call.parameters.as_ref().map(Vec::len));
    if let Some(given) = given.filter(|it| *it != plan.parameter_types.len()) {
        let needed = plan.parameter_types.len();
        let message = format!("the statement has {needed} parameters, and was given {given}");
        return Err(failure(Error::new("08P01", message)));
    }
    let head = match &spec.postgres {
        Some(call) => postgres::description_line(&plan, call).map_err(failure)?,
        None => {
            let names = Note::Columns(plan.columns.iter().map(|it| it.0.clone()).collect());
            let types = types.iter().enumerate().map(|(at, kind)| match plan.decimal(at) {
                Some((precision @ 1..=38, scale)) if (0..=precision).contains(&scale) => {
                    format!("Decimal128({precision}, {scale})")
                }
                _ => type_name(kind),
            });
            [names.line(), Note::Types(types.collect()).line()].concat()
        }
    };
    if given.is_none() {
        return Ok(out.write_all(&head).map(|()| 0)?);
    }
    let links = Links::new(server.clone(), spec.memory_bytes);
    let scan = spec.embedded.as_ref().map(|embedded| {
        |name: &str, extras: &[Extra]| {
            let table =
                tables.iter().find(|it| it.name == name).expect("a plan reads known tables");
            tables::scan(table, extras, (spec, embedded), &links)
        }
    });
    let clickhouse = ClickHouse { server, project: spec.query.project.as_deref() };
    let store = scan.as_ref().map_or(Store::ClickHouse(&clickhouse), |it| Store::Embedded(it));
    let (mut batches, mut rows, mut line) = (plan.run(&state(spec)?, store).await?, 0, Vec::new());
    out.write_all(&head)?;
    out.flush()?;
    while let Some(batch) = batches.next().await.transpose()? {
        let (columns, mut values) = (Reader::of_all(batch.columns()), Vec::new());
        for row in 0..batch.num_rows() {
            values.splice(.., columns.iter().map(|it| it.get(row)));
            line.clear();
            let written = match &spec.postgres {
                Some(call) => postgres::write_row(&values, &types, call, &context, &mut line),
                None => write_row(&values, &types, &context, &mut line),
            };
            written.map_err(failure)?;
            out.write_all(&line)?;
        }
        out.flush()?;
        rows += batch.num_rows() as u64;
    }
    Ok(rows)
}

fn context(spec: &QuerySpec, tables: &[Table]) -> Result<Context, Error> {
    let (call, now) = (spec.postgres.clone().unwrap_or_default(), SystemClock.now().0);
    let mut settings = Settings(call.settings);
    if let Some(zone) = &spec.query.timezone {
        Zone::check_plain(zone)?;
        settings.set(TIME_ZONE, zone)?;
    }
    Ok(Context {
        zone: Zone::of_session(settings.get(TIME_ZONE)?)?,
        settings,
        transaction_start: call.transaction_start.unwrap_or(now),
        statement_start: now,
        process_id: call.process_id.into(),
        objects: weir_sql::objects(tables),
    })
}

fn state(spec: &QuerySpec) -> Result<SessionState> {
    // Allow one thread for each 128 MiB of memory, since each holds a Parquet row group.
    let threads = std::thread::available_parallelism()?.get().min(spec.memory_bytes >> 27).max(1);
    let disk = DiskManagerBuilder::default().with_mode(spec.spill.mode(spec.memory_bytes));
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(memory::pool(spec, threads))
        .with_disk_manager_builder(disk)
        .build_arc()?;
    runtime.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())?;

    let config = SessionConfig::new()
        .with_target_partitions(threads)
        .with_sort_spill_reservation_bytes(memory::sort_reserve_bytes(spec, threads))
        .with_create_default_catalog_and_schema(false);
    let state = SessionStateBuilder::new().with_config(weir_sql::configured(config));
    let state = state.with_runtime_env(runtime).with_analyzer_rules(Vec::new());
    Ok(state.with_optimizer_rules(weir_sql::optimizer_rules()).build())
}

fn type_name(kind: &Type) -> String {
    match kind {
        Type::Numeric => NUMERIC.into(),
        Type::Array(element) if type_name(element) != arrow_type(element).to_string() => {
            arrow_type(&Type::Array(Type::Text.into())).to_string()
        }
        Type::Interval | Type::Time | Type::Record(_) => arrow_type(&Type::Text).to_string(),
        _ if kind.is_object_id() && *kind != Type::Oid => arrow_type(&Type::Text).to_string(),
        _ => arrow_type(kind).to_string(),
    }
}

fn write_row(
    values: &[Value],
    types: &[Type],
    context: &Context,
    line: &mut Vec<u8>,
) -> Result<(), Error> {
    line.push(b'[');
    for (index, (value, kind)) in values.iter().zip(types).enumerate() {
        line.extend((index > 0).then_some(b','));
        write_for_api(value, kind, context, line)?;
    }
    line.extend(b"]\n");
    Ok(())
}
