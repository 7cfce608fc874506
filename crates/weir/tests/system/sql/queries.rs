//! Random queries of the events, from a grammar. None fails on a value, or leaves the choice of its rows open.

use fastrand::Rng;

/// `<rule>` is one of that rule's forms. The first `leaves` forms do not lead back to an expression.
/// `@` is the row at hand.
const RULES: [(&str, usize, &[&str]); 12] = [
    (
        "int",
        5,
        &[
            "(@.properties->>'quantity')::int",
            "length(@.distinct_id)",
            "2",
            "0",
            "extract(hour FROM @.timestamp)::int",
            "(<int> + <int>)",
            "(<int> - <int> * 3)",
            "(<int> / nullif(<int>, 0))",
            "(<int> % 3)",
            "-(<int>)",
            "length(<text>)",
            "coalesce(<int>, <int>)",
            "greatest(<int>, <int>)",
            "CASE WHEN <bool> THEN <int> END",
            "(<bool>)::int",
            "(<time>::date - date '2025-01-01')",
            "CASE <text> WHEN 'pro' THEN <int> WHEN <text> THEN 1 ELSE <int> END",
            "(SELECT count(*)::int FROM <inner>)",
            "(SELECT max([int]) FROM <inner>)",
            "(SELECT count(DISTINCT [text])::int FROM <inner>)",
            "CASE WHEN jsonb_typeof(@.properties->'tags') = 'array' THEN (SELECT count(*)::int FROM jsonb_array_elements(@.properties->'tags')) END",
        ],
    ),
    (
        "money",
        3,
        &[
            "(@.properties->>'total')::numeric",
            "19.99",
            "(@.properties->'total')::numeric(12, 2)",
            "(<money> + <money>)",
            "(<money> * <int>)",
            "(<int> / 7.0)",
            "(<money> / nullif(<int>, 0))",
            "coalesce(<money>, <int>)",
            "extract(epoch FROM <time> - <time>)",
            "least(<money>, <money>)",
            "(<money>)::float::numeric",
            "CASE WHEN pg_input_is_valid(@.properties->>'amount', 'numeric') THEN (@.properties->>'amount')::numeric END",
            "(SELECT sum(round([money], 2)) FROM <inner>)",
        ],
    ),
    (
        "text",
        6,
        &[
            "@.event",
            "@.distinct_id",
            "(@.properties->>'plan')",
            "(@.properties->>'email')",
            "'pro'::text",
            "(@.properties#>>'{items,0,sku}')",
            "upper(<text>)",
            "(<text> || <int>)",
            "left(<text>, <int>)",
            "coalesce(<text>, <text>)",
            "nullif(<text>, <text>)",
            "to_char(<time>, 'YYYY-MM Dy')",
            "substring(<text> FROM '[a-z]+')",
            "concat(<money>, <bool>, <time>)",
            "(SELECT [text] FROM <inner> ORDER BY #.timestamp DESC LIMIT 1 OFFSET <skip>)",
            "array_to_string(ARRAY(SELECT [text] FROM <inner> ORDER BY #.timestamp LIMIT 3), ',', '-')",
        ],
    ),
    (
        "time",
        3,
        &[
            "@.timestamp",
            "@.timestamp",
            "timestamptz '2025-04-06 01:45'",
            "date_trunc('day', <time>)",
            "date_trunc('month', <time>)",
            "(<time> + interval '1 day')",
            "(<time> - <int> * interval '25 hours')",
            "(<time> + interval '1 mon')",
            "(<time>::date)::timestamptz",
            "(<time> AT TIME ZONE 'Europe/Berlin')::timestamptz",
            "(SELECT min([time]) FROM <inner>)",
        ],
    ),
    (
        "bool",
        4,
        &[
            "(@.properties ? 'total')",
            "(@.event = 'order placed')",
            "(@.properties @> '{\"plan\": \"pro\"}')",
            "(@.timestamp >= '2025-01-01')",
            "(<int> <compare> <int>)",
            "(<money> <compare> <int>)",
            "(<text> <compare> <text>)",
            "(<time> <compare> <time>)",
            "(<time>::date <compare> '2025-03-09')",
            "(<bool> AND <bool>)",
            "(<bool> OR <bool>)",
            "(NOT <bool>)",
            "(<any> IS NULL)",
            "(<bool> IS NOT TRUE)",
            "(<text> LIKE '%e_')",
            "(<int> IN (1, 2, 6))",
            "(<int> NOT IN (1, <int>))",
            "(<money> IS DISTINCT FROM <money>)",
            "(<int> BETWEEN 1 AND <int>)",
            "EXISTS (SELECT FROM <inner>)",
            "(NOT EXISTS (SELECT FROM <inner>))",
            "(<text> IN (SELECT [text] FROM <inner>))",
            "(<int> NOT IN (SELECT [int] FROM <inner>))",
            "(<money> <compare> ALL (SELECT [money] FROM <inner>))",
            "((<text>, <int>) IN (SELECT [text], [int] FROM <inner>))",
        ],
    ),
    ("compare", 6, &["=", "=", "!=", ">=", ">", "OPERATOR(pg_catalog.=)"]),
    ("skip", 2, &["0", "1"]),
    // Rounded, since of 5 and 5.00 either may stand for their group.
    ("any", 5, &["<int>", "round(<money>, 2)", "<text>", "<time>", "<bool>"]),
    (
        "inner",
        5,
        &[
            "events # WHERE #.person_id = @.person_id",
            "events # WHERE [bool]",
            "events # WHERE #.distinct_id = @.distinct_id AND #.timestamp > @.timestamp AND [bool]",
            "events # WHERE [text] = <text>",
            "events # LEFT JOIN persons ON persons.person_id = #.person_id AND #.event = @.event WHERE [int] > <int>",
        ],
    ),
    ("direction", 4, &["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]),
    (
        "aggregate",
        12,
        &[
            "count(*)",
            "count(<any>)",
            "sum(<int>)",
            "sum(<money>)",
            "avg(<int>)",
            "avg(<money>)",
            "min(<text>)",
            "max(<time>)",
            "max(round(<money>, 3))",
            "bool_or(<bool>)",
            "stddev(<int>)",
            "sum(<time> - <time>)",
        ],
    ),
    (
        "query",
        17,
        &[
            "SELECT @.uuid, <any>, <money>, <any> FROM events @",
            "SELECT @.uuid FROM events @ WHERE <bool> AND <bool>",
            "SELECT <any>, <aggregate>, <aggregate> FILTER (WHERE <bool>) FROM events @ WHERE <bool> GROUP BY 1",
            "SELECT <any>, count(DISTINCT <any>), string_agg(<text>, ',' ORDER BY @.timestamp), array_agg(DISTINCT <int>) FROM events @ GROUP BY 1 HAVING count(*) > <skip>",
            "SELECT x, y, grouping(x, y), count(*) FROM (SELECT <any> AS x, <any> AS y FROM events @) AS t GROUP BY ROLLUP (x, y)",
            "SELECT <aggregate>, percentile_disc(0.4) WITHIN GROUP (ORDER BY <int> <direction>) FROM events @ WHERE <bool>",
            "SELECT @.uuid, <any> FROM events @ ORDER BY 2 <direction>, @.timestamp LIMIT 9 OFFSET <skip>",
            "SELECT DISTINCT <any>, <any> FROM events @",
            "SELECT DISTINCT ON (1) <any>, @.uuid, <any> FROM events @ ORDER BY 1 <direction>, @.timestamp <direction>",
            "SELECT @.uuid, <aggregate> OVER (PARTITION BY <any> ORDER BY @.timestamp ROWS BETWEEN 2 PRECEDING AND <skip> FOLLOWING) FROM events @",
            "SELECT @.uuid, <aggregate> OVER w, rank() OVER w, lag(<any>) OVER (ORDER BY @.timestamp) FROM events @ WINDOW w AS (ORDER BY <any> <direction>)",
            "SELECT <int>, <text> FROM events @ <set> SELECT <int>, <text> FROM events @ WHERE <bool>",
            "SELECT l.uuid, r.uuid, k FROM (SELECT @.uuid, <text> AS k FROM events @ WHERE <bool>) AS l <join> (SELECT @.uuid, <text> AS k FROM events @ LIMIT 99) AS r USING (k)",
            "SELECT l.k, r.k, count(*) FROM (SELECT <int> AS k FROM events @) AS l <join> (SELECT round(<money>, 1) AS k, <bool> AS b FROM events @) AS r ON l.k = r.k AND r.b GROUP BY 1, 2",
            "SELECT @.uuid, t.* FROM events @ LEFT JOIN LATERAL (SELECT [any], #.uuid FROM <inner> ORDER BY #.timestamp LIMIT 2) AS t ON <bool>",
            "SELECT @.uuid, t.* FROM events @, LATERAL (SELECT [any] AS k, count(*) FROM <inner> GROUP BY 1) AS t",
            "WITH t AS (SELECT @.uuid, <int> AS k FROM events @ ORDER BY 2, @.timestamp LIMIT 12) SELECT a.uuid, b.uuid FROM t AS a JOIN t AS b ON a.k >= b.k",
        ],
    ),
];

pub fn query(random: &mut Rng) -> String {
    expand("query", 3, 0, random)
}

/// In a form, `[rule]` and `#` are of the subquery's row.
fn expand(rule: &str, depth: usize, level: usize, random: &mut Rng) -> String {
    let (mut form, mut sql) = match rule {
        "set" => {
            return random
                .choice([
                    "UNION",
                    "UNION ALL",
                    "INTERSECT",
                    "INTERSECT ALL",
                    "EXCEPT",
                    "EXCEPT ALL",
                ])
                .unwrap()
                .into();
        }
        "join" => {
            return random.choice(["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]).unwrap().into();
        }
        _ => {
            let (_, leaves, forms) = RULES.iter().find(|it| it.0 == rule).unwrap();
            let count = if depth == 0 || random.u8(..3) == 0 { *leaves } else { forms.len() };
            (forms[random.usize(..count)], String::new())
        }
    };
    let depth = if rule == "any" { depth } else { depth.saturating_sub(1) };
    while let Some(char) = form.chars().next() {
        let name = form[1..]
            .split(['>', ']'])
            .next()
            .filter(|it| !it.is_empty() && it.bytes().all(|it| it.is_ascii_lowercase()));
        let is_alias = !form.starts_with("@>") && !form.starts_with("#>");
        form = &form[1..];
        match (char, name) {
            ('<' | '[', Some(name)) => {
                sql += &expand(name, depth, level + usize::from(char == '['), random);
                form = &form[name.len() + 1..];
            }
            ('@' | '#', _) if is_alias => sql += &format!("e{}", level + usize::from(char == '#')),
            _ => sql.push(char),
        }
    }
    sql
}
