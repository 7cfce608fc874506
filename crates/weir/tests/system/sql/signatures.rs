//! Statements for each entry of Weir's own tables of functions and casts. An entry that is added
//! is compared at once, and fails the test until some sample gives a value in both.

use fastrand::Rng;
use weir_sql_functions::{Body, Overload, SCALAR_TYPES, Type, cast, functions};

use super::comparison::{Both, Verdict};
use super::differential::Tally;
use super::samples::{for_parameter, literal, null, quoted, spellings, values};

const ROWS: usize = 40;
const MIXED_CALLS: usize = 300;
/// What a polymorphic parameter is tried with.
const ELEMENTS: [Type; 6] =
    [Type::Text, Type::Numeric, Type::Int4, Type::Timestamptz, Type::Float8, Type::Interval];

type Row = Vec<String>;

fn is_operator(name: &str) -> bool {
    !name.starts_with(|it: char| it.is_alphabetic() || it == '_')
}

fn call(name: &str, arguments: &[String]) -> String {
    match arguments {
        [left, right] if is_operator(name) => format!("{left} {name} {right}"),
        [only] if is_operator(name) => format!("{name} {only}"),
        [] if name == "count" => "count(*)".into(),
        _ if name == "_pg_expandarray" => {
            format!("information_schema.{name}({})", arguments.join(", "))
        }
        _ => format!("\"{name}\"({})", arguments.join(", ")),
    }
}

/// As columns, so that nothing is folded into a constant.
fn over_rows(select: &str, rows: &[Row]) -> String {
    let names = String::from_iter((0..rows[0].len()).map(|at| format!(", a{at}")));
    let rows = rows.iter().enumerate().map(|(number, row)| {
        format!("({number}{})", String::from_iter(row.iter().map(|it| format!(", {it}"))))
    });
    format!("SELECT {select} FROM (VALUES {}) AS it(n{names})", Vec::from_iter(rows).join(", "))
}

fn columns(count: usize) -> Row {
    (0..count).map(|at| format!("a{at}")).collect()
}

fn rows(name: &str, types: &[Type], random: &mut Rng) -> Vec<Row> {
    let pools = Vec::from_iter((0..types.len()).map(|at| for_parameter(name, at, types)));
    let mut row = |number: usize| {
        let value = |(pool, kind): (&Vec<String>, &Type)| match random.u8(..12) {
            0 if number > 0 => null(kind),
            _ => literal(random.choice(pool).unwrap(), kind),
        };
        pools.iter().zip(types).map(value).collect()
    };
    let mut rows = Vec::from_iter((0..ROWS).map(&mut row));
    rows.sort();
    rows.dedup();
    rows
}

/// Compares the rows that PostgreSQL answers in one statement, and up to `failing` others in one each.
/// Gives whether any had a value.
async fn compare_rows(
    both: &Both,
    tally: &mut Tally,
    expression: &str,
    rows: Vec<Row>,
    mut failing: usize,
) -> bool {
    let (select, mut good) = (format!("n, {expression}"), Vec::new());
    for row in rows {
        let alone = over_rows(&select, std::slice::from_ref(&row));
        if both.postgres_answers(&alone).await {
            good.push(row);
        } else if failing > 0 {
            failing -= 1;
            tally.compare(both, &alone).await;
        }
    }
    // One value that is refused must not hide the rest.
    let (mut parts, mut has_value) = (vec![&good[..]], false);
    while let Some(part) = parts.pop().filter(|it| !it.is_empty()) {
        match tally.compare(both, &over_rows(&select, part)).await {
            Verdict::Same(true) => has_value = true,
            Verdict::Refused(_) if part.len() > 1 => {
                tally.refusals.pop();
                parts.extend(<[_; 2]>::from(part.split_at(part.len() / 2)));
            }
            _ => {}
        }
    }
    has_value
}

/// The types of each call that is tried: the shortest, and the longest.
fn calls_of(overload: &Overload, random: &mut Rng) -> Vec<Vec<Type>> {
    let longest = overload.parameters.len() + usize::from(overload.is_variadic);
    let mut counts = vec![overload.required.max(usize::from(overload.is_variadic)), longest];
    counts.dedup();
    let types = |count: usize| {
        let element = random.choice(ELEMENTS).unwrap();
        let concrete = |at: usize| match &overload.parameters[at.min(overload.parameters.len() - 1)]
        {
            Type::Any | Type::AnyElement => element.clone(),
            Type::AnyArray => element.clone().array().unwrap(),
            other => other.clone(),
        };
        (0..count).map(concrete).collect()
    };
    counts.into_iter().map(types).collect()
}

pub async fn compare_functions(both: &Both, tally: &mut Tally, random: &mut Rng) {
    for overload in functions::all() {
        let mut is_covered = compare_overload(both, tally, &overload, random).await;
        // By chance, all samples may be errors or nulls.
        for seed in 0..5 {
            is_covered = is_covered
                || compare_overload(both, tally, &overload, &mut Rng::with_seed(seed)).await;
        }
        if !is_covered {
            let Overload { name, parameters, .. } = overload;
            tally
                .faults
                .push(format!("{name}{parameters:?} is in no comparison that gives a value"));
        }
    }
}

/// Returns whether any call has given a value.
async fn compare_overload(
    both: &Both,
    tally: &mut Tally,
    overload: &Overload,
    random: &mut Rng,
) -> bool {
    let (name, mut is_covered) = (overload.name, false);
    for types in calls_of(overload, random) {
        // PostgreSQL has a type of its own for a stored expression.
        let untyped = |(at, kind)| {
            if (name, at) == ("pg_get_expr", 0) { "NULL".into() } else { null(kind) }
        };
        let nulls = Vec::from_iter(types.iter().enumerate().map(untyped));
        is_covered |= match overload.body {
            _ if overload.is("own") => {
                both.postgres().prepare(&format!("SELECT {}", call(name, &nulls))).await.is_err()
                    || name == "pg_advisory_unlock_all"
            }
            // Only its type can be the same.
            _ if overload.is("server") => {
                let typed = format!("SELECT pg_typeof((SELECT {} LIMIT 0))", call(name, &nulls));
                tally.compare(both, &typed).await == Verdict::Same(true)
            }
            _ if name == "to_regclass" => {
                compare_rows(both, tally, "to_regclass(a0)::text", rows(name, &types, random), 0)
                    .await
            }
            _ if name == "row_to_json" => {
                compare_rows(both, tally, "row_to_json(it)", rows(name, &ELEMENTS, random), 0).await
            }
            Body::Aggregate(_) | Body::Window => {
                compare_over_groups(both, tally, overload, &types, random).await
            }
            _ => {
                let failing = usize::from(random.bool());
                compare_rows(
                    both,
                    tally,
                    &call(name, &columns(types.len())),
                    rows(name, &types, random),
                    failing,
                )
                .await
            }
        };
    }
    is_covered
}

async fn compare_over_groups(
    both: &Both,
    tally: &mut Tally,
    overload: &Overload,
    types: &[Type],
    random: &mut Rng,
) -> bool {
    let (name, mut arguments) = (overload.name, columns(types.len()));
    let is_constant = |at: usize| {
        if overload.is("within") {
            at + 1 < types.len()
        } else {
            matches!(overload.body, Body::Window)
                && types[at] == Type::Int4
                && (at == 1 || name == "ntile")
        }
    };
    for _ in 0..50 {
        let mut rows = rows(name, types, random);
        // The largest values would overflow a sum. Of equal ones, SQL leaves open which is kept.
        rows.retain(|row| {
            !row.iter()
                .any(|it| ["e3", "'24 hours'", "'0.00'", "'-0'"].iter().any(|odd| it.contains(odd)))
        });
        random.shuffle(&mut rows);
        rows.truncate(12);
        for at in (0..types.len()).filter(|it| is_constant(*it)) {
            arguments[at] =
                literal(&random.choice(for_parameter(name, at, types)).unwrap(), &types[at]);
        }
        let frame = random
            .choice(["", "ROWS 2 PRECEDING", "ROWS BETWEEN 1 FOLLOWING AND 3 FOLLOWING"])
            .unwrap();
        let (grouped, windowed) = match arguments.split_last() {
            Some((last, rest)) if overload.is("within") => (
                Some(format!(
                    "{} WITHIN GROUP (ORDER BY {last} {})",
                    call(name, rest),
                    if random.bool() { "DESC" } else { "" }
                )),
                None,
            ),
            _ => {
                let windowed = format!(
                    "n, {} OVER (PARTITION BY n % 2 ORDER BY n {frame})",
                    call(name, &arguments)
                );
                (
                    matches!(overload.body, Body::Aggregate(_)).then(|| call(name, &arguments)),
                    Some(windowed),
                )
            }
        };
        let grouped = grouped.map(|it| over_rows(&format!("n % 3, {it}"), &rows) + " GROUP BY 1");
        let statements =
            Vec::from_iter(grouped.into_iter().chain(windowed.map(|it| over_rows(&it, &rows))));
        if both.postgres_answers(&statements.join(";")).await {
            let mut has_value = false;
            for statement in statements {
                has_value |= tally.compare(both, &statement).await == Verdict::Same(true);
            }
            if has_value {
                return true;
            }
        }
    }
    false
}

fn types() -> Vec<Type> {
    let arrays =
        [Type::Text, Type::Int4, Type::Numeric, Type::Timestamptz].map(|it| it.array().unwrap());
    SCALAR_TYPES.into_iter().map(|it| it.0).chain(arrays).collect()
}

pub async fn compare_casts(both: &Both, tally: &mut Tally, random: &mut Rng) {
    for (from, to) in
        types().into_iter().flat_map(|from| types().into_iter().map(move |to| (from.clone(), to)))
    {
        if from == to || !cast::exists(&from, &to) {
            continue;
        }
        let texts = match (&from, &to) {
            (Type::Text, _) => spellings(&to),
            (Type::Char, _) => values(&from),
            _ if from.is_text() => values(&to),
            // PostgreSQL 18 makes JSON's null a null, as Weir does. Earlier ones fail.
            (Type::Jsonb, _) => values(&from).into_iter().filter(|it| it != "null").collect(),
            (Type::Array(_), Type::Array(element)) if from.element() == Some(&Type::Text) => {
                values(&Type::Array(element.clone()))
            }
            _ if from.is_integer() && to.is_object_id() || from == Type::Oid => vec!["0".into()],
            _ => values(&from),
        };
        // A table's id is its server's own, so only its name can be the same.
        let (is_id, is_name) = (from == Type::Regclass && !to.is_text(), to == Type::Regclass);
        let cast = format!(
            "a0::\"{}\"{}",
            to.catalog_name(),
            if is_id {
                " > '0'"
            } else if is_name {
                "::text"
            } else {
                ""
            }
        );
        let failing = if from == Type::Text { usize::MAX } else { random.usize(..2) };
        if !compare_rows(
            both,
            tally,
            &cast,
            texts.iter().map(|it| vec![literal(it, &from)]).collect(),
            failing,
        )
        .await
        {
            tally.faults.push(format!(
                "the cast from {from} to {to} is in no comparison that gives a value"
            ));
        }
    }
}

/// PostgreSQL has more overloads than Weir, and casts arguments to reach them.
pub async fn compare_mixed_calls(both: &Both, tally: &mut Tally, random: &mut Rng) {
    let is_plain = |it: &Overload| {
        matches!(it.body, Body::Scalar(_) | Body::Sql(_))
            && !it.is("server")
            && !it.is("own")
            && !it.is("set")
    };
    let overloads = Vec::from_iter(functions::all().filter(is_plain));
    let candidates = Vec::from_iter(types().into_iter().filter(|it| !it.is_object_id()));
    while tally.statements < MIXED_CALLS {
        let overload = random.choice(&overloads).unwrap();
        let (name, mut types) = (overload.name, calls_of(overload, random).remove(0));
        if types.is_empty() || name == "row_to_json" || name.starts_with("to_reg") {
            continue;
        }
        let at = random.usize(..types.len());
        let (mut arguments, original) = (columns(types.len()), types.clone());
        match random.u8(..4) {
            0 => arguments[at] = quoted(&random.choice(for_parameter(name, at, &types)).unwrap()),
            _ => types[at] = random.choice(&candidates).unwrap().clone(),
        }
        let (expression, mut rows) = (call(name, &arguments), rows(name, &types, random));
        rows.truncate(if original == types { 4 } else { 12 });
        if both.postgres().prepare(&over_rows(&expression, &rows)).await.is_ok() {
            compare_rows(both, tally, &expression, rows, 0).await;
        }
    }
}
