//! Awkward values of each type, as SQL.

use weir_sql_functions::Type;

const UNITS: &str = "microseconds|milliseconds|second|minute|hour|day|week|month|quarter|year|decade|century|millennium|DAY|mon";
const FIELDS: &str = "epoch|dow|isodow|doy|isoyear|timezone|timezone_hour|timezone_minute|microseconds|milliseconds|second|\
    minute|hour|day|week|month|quarter|year|decade|century|millennium";
const ZONES: &str = "UTC|Europe/Berlin|america/new_york|Australia/Lord_Howe|Asia/Kathmandu|CET|PST|UTC+3|+05:30|-08|Nowhere";
const REGEXES: &str = r"a¦^[a-z]+¦(\w+) (\w+)¦\d+¦(a|ab)(c|bcd)?¦x*¦(.*?)(\d+)¦[[:upper:]]¦\s+¦(?i)É¦(b)(x)?¦\m\w¦(a*)+¦([a-c])*d¦.$¦[^,]+¦(¦\.";
const JSON: &str = r#"{"a": 1, "b": [1, 2.50, "x", null], "c": {"d": true, "": "é\n"}, "ab": null}¦[1, "a", [2], {"a": 1}]¦{"a":1,"a":2.0}¦{}¦[]¦"a"¦1.0¦-3¦19.99¦true¦null¦["a","b"]¦{"a": 1}¦[1]"#;
const TIMES: &str = "2024-02-29 23:59:59.999999|2024-03-10 02:30|2024-11-03 01:30|2025-04-06 01:45:07.5|2025-10-05 02:15|\
    2024-12-30|2026-01-31 12:00|1969-12-31 23:59:59.25|2000-01-01|2200-07-04 08:09:10";

fn texts(kind: &Type) -> &'static str {
    match kind {
        Type::Bool => "true|false",
        Type::Int2 => "0|1|-1|2|3|7|-12|32767|-32768",
        Type::Int4 => "0|1|1|-1|2|2|3|5|12|-7|65|2024|2147483647|-2147483648",
        Type::Int8 => "0|1|-1|2|3|10|-25|4294967296|9223372036854775807|-9223372036854775808",
        Type::Float4 => "0|1|-1.5|0.1|2.5|1234567.9|3e38|1e-30|NaN|Infinity",
        Type::Float8 => {
            "0|-0|1|-1.5|0.1|0.5|2.5|3|59.25|1234567.89|1e15|1.5e308|1e-300|NaN|-Infinity"
        }
        Type::Numeric => {
            "0|0.00|1|2|-1.5|0.10|2.5|3|19.99|-0.0051|1234567.89|12345678901234567890123|10000|0.9995|NaN|Infinity"
        }
        Type::Char => "a|r|",
        // PostgreSQL gives a name's letters no case beyond ASCII.
        Type::Name => "|a|ab|abcd 12|A_b%|1",
        Type::Oid => "0|23|25|1009|1184|1042|99",
        Type::Regtype => "integer|text[]|timestamptz",
        Type::Regclass => "events",
        Type::Regnamespace => "public|pg_catalog",
        Type::Regproc => "-",
        Type::Date => {
            "2024-02-29|2024-03-10|2025-10-05|2026-01-31|2021-01-03|1969-12-31|2000-01-01"
        }
        Type::Time => "00:00|01:30:07.5|12:00|23:59:59.999999|24:00",
        Type::Timestamp | Type::Timestamptz => TIMES,
        Type::Interval => {
            "0|1 day|24 hours|1 mon|-1 year 2 mons|90 minutes|1 mon -3 days 04:05:06.789|-00:00:01.5|45 days 30:00|15 min"
        }
        Type::Json | Type::Jsonb => JSON,
        Type::Uuid => "00000000-0000-0000-0000-000000000001|A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11",
        Type::Bytea => r"|abc|\x00ff5c|é",
        _ => "|a|b|ab|abcd|abcd 12, Été ß|  a b  |A_b%|x'y\"z\\|1|😀a|aab aab|,|order123",
    }
}

/// Text that a cast should read, or refuse, as PostgreSQL's does.
pub fn spellings(kind: &Type) -> Vec<String> {
    let odd = match kind {
        Type::Bool => "t| YES |of|o|1|2|tru|",
        _ if kind.is_number() => {
            " 12 |+5|-0|1.|.5|1e3|1.5E-2|1,5|1 2|abc||inf|-INFINITY|nan|1e400|1e-400|99999999999|0.1234567890123456789|1e|--1|."
        }
        Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz => {
            "2026-03-01T10:20:30Z|2026-03-01 10:20:30.1234567+05:30|2026-3-1 1:2|20260301|20260301T102030|03/04/2026|3/4/26|\
             March 5, 2026|5 mar 2026 3:04 pm|Thu, 05 Mar 2026 10:00:00 GMT|2026-03-01 12:00 AM|2026-03-01 10:00 Europe/Berlin|\
             2026-03-01 10:00 -0800|2026-03-01 24:00|2026-03-01 23:59:60|2026.060|2026-02-30|13/01/2026|2026-03|10:20|1700000000|\
             12|n/a||epoch|2026-03-01 25:00|1-Mar-2026|2026/03/01 10:00 PST|9999-12-31 12:00|0001-01-02|10:20:30+02|102030"
        }
        Type::Interval => {
            "1.5 days|1.5 months|1.3 years|2 weeks 3d 4h5m|1 2:03|3 days ago|@ 1 hour|1-2|-1-2 +3 -4:05|P1Y2M3DT4H5M6.5S|PT90M|P1.5W|\
             90|1 day 1 day|1 quarter|1 century|500 ms|0.0000005 s|100:00:00|1:2.5|- 1 day|1 fortnight|day||1 12 hours|1h30m"
        }
        Type::Json | Type::Jsonb => {
            r#" { "b" : 1e2 , "a" : -0.0 } ¦"\u00e9\/\u001f"¦[1,]¦NaN¦{a:1}¦¦01¦"\ud83d\ude00"¦1 2"#
        }
        Type::Uuid => {
            "{a0eebc999c0b4ef8bb6d6bb9bd380a11}|a0ee-bc99-9c0b-4ef8-bb6d-6bb9-bd38-0a11|a0eebc99|x"
        }
        Type::Bytea => r"\xDEAD be ef|a\\b\101|\x1|\q",
        Type::Array(_) => r#"{}|{ 1 , 2 }|{NULL,"NULL"}|{"a,b",c\,d,""}|{1,}|{1|1|{"1" 2}"#,
        _ => "",
    };
    [values(kind), split(odd)].concat()
}

fn split(all: &str) -> Vec<String> {
    all.split(if all.contains('¦') { '¦' } else { '|' }).map(Into::into).collect()
}

pub fn values(kind: &Type) -> Vec<String> {
    let Type::Array(element) = kind else { return split(texts(kind)) };
    let quoted = Vec::from_iter(
        values(element)
            .iter()
            .map(|it| format!("\"{}\"", it.replace('\\', "\\\\").replace('"', "\\\""))),
    );
    let item = |at: usize| &quoted[at % quoted.len()];
    let lists = [
        String::new(),
        item(1).clone(),
        format!("{},{},{}", item(2), item(1), item(2)),
        format!("{},NULL,{}", item(1), item(4)),
    ];
    lists.iter().map(|it| format!("{{{it}}}")).collect()
}

/// For a parameter that takes only some values of its type.
pub fn for_parameter(function: &str, at: usize, types: &[Type]) -> Vec<String> {
    let is_regex = function.starts_with("regexp_")
        || function.trim_start_matches('!').trim_end_matches('*') == "~";
    split(match (function, at, &types[at]) {
        ("date_trunc", 0, _) => UNITS,
        ("extract" | "date_part", 0, _) => FIELDS,
        ("date_trunc", 2, _) | ("timezone", 0, Type::Text) | ("make_timestamptz", 6, _) => ZONES,
        ("to_char", 1, _) if types[0].is_number() => {
            "999|9,999.99|FM9,990.00|0999.9|S999D99|999.9S|999MI|MI999|999PR|FM999.999|FM90.099|$9G999|99.9\"%\"|9|FM9999999.99"
        }
        ("to_char", 1, _) if types[0] == Type::Interval => {
            "HH24:MI:SS.MS|DD \"days\" FMHH24|YYYY-MM HH12 AM"
        }
        ("to_char", 1, _) => {
            "YYYY-MM-DD HH24:MI:SS.US TZ OF|FMDay, FMDDth Mon YY|IYYY-IW-ID IDDD|Month DY dy Q WW W D DDD J CC RM|HH12 am SSSS FF3|"
        }
        ("to_timestamp" | "to_date", 0, Type::Text) => {
            "2026-03-08 02:30:15.5|2026-03-08|20260308|08/03/26|March 8 2026 2:05 PM|2026-10|2026-03-08 10:00 -05:30"
        }
        ("to_timestamp" | "to_date", 1, _) => {
            "YYYY-MM-DD HH24:MI:SS.US|YYYY-MM-DD HH24:MI:SS.MS|YYYY-MM-DD|YYYYMMDD|DD/MM/YY|Month DD YYYY HH12:MI AM|IYYY-IW|YYYY-DDD|YYYY-MM-DD HH24:MI TZH:TZM"
        }
        ("make_date" | "make_timestamp" | "make_timestamptz", 0, _) => "2024|2025|1",
        (
            "make_date" | "make_time" | "make_timestamp" | "make_timestamptz" | "make_interval",
            ..,
        ) => "1|2|3|10|11|0|12",
        ("generate_series", 2, Type::Interval) => "1 mon|-1 year|100 days 1 hour|0",
        ("generate_series", _, Type::Timestamp | Type::Timestamptz) => {
            "2024-01-31 02:30|2025-10-05 02:15|2024-03-10"
        }
        ("generate_series", _, Type::Numeric) => "0|1.5|-2|0.25|3",
        (
            "generate_series" | "repeat" | "lpad" | "rpad" | "round" | "trunc" | "lag" | "lead"
            | "ntile" | "nth_value",
            _,
            kind,
        ) if kind.is_integer() => "0|1|2|-1|3|-2|9",
        (_, 1, Type::Int4) if types[0].element().is_some() => "1|1|1|2",
        ("^" | "power" | "pow" | "exp", _, Type::Numeric) => "0|1|2|-2|0.5|1.05|10|19.99|-1.5",
        ("factorial", ..) => "0|5|25|-1",
        ("width_bucket", _, kind) if kind.is_float() => "0|1|-1.5|0.1|2.5|59.25|NaN|Infinity",
        ("to_char", 0, kind) if kind.is_number() && !kind.is_integer() => {
            "0|-0.004|0.5|1|-1.5|12.345|999.5|-1234.5"
        }
        ("percentile_cont" | "percentile_disc", 0, Type::Float8) => "0|0.25|0.5|0.9|1",
        ("percentile_cont" | "percentile_disc", 0, _) => "{0.5,NULL,0.1}|{1}",
        (_, 1, Type::Text) if is_regex || function == "substring" && types.len() == 2 => REGEXES,
        ("regexp_replace", 2, _) => r"|<\1>|\&\&|$1\\",
        (_, 2.., Type::Text) if is_regex => "|i|g|gi|n|c",
        (_, 2.., Type::Int4) if is_regex => "1|1|2|3|0",
        ("~~" | "!~~" | "~~*" | "!~~*", 1, _) => r"%|a%|%b|_|A\_b\%|%été%|a_c%||%a%b%",
        ("substring" | "similar_to_escape", _, Type::Text)
            if at + 1 < types.len() && (at == 1 || function != "substring") =>
        {
            "%#\"b_#\"%¦a%¦(a|b)*¦[a-c]+.%¦_"
        }
        ("like_escape" | "similar_to_escape" | "substring", 1.., Type::Text) => "#|#|_||ab",
        ("format", 0, _) => "%s|%I and %L|%2$s %1$s%%|%5s-%-5s.|plain",
        ("encode" | "decode", 1, _) => "hex|base64|escape",
        ("decode", 0, _) => "00ff|YWJj|YQ==|a\\001",
        ("convert_to" | "convert_from", 1, _) => "UTF8",
        ("pg_input_is_valid", 0, _) => "12|1.5|n/a||2026-02-30|2026-02-28|true|99999999999|{}",
        ("pg_input_is_valid", 1, _) => {
            "integer|numeric|numeric(2,1)|float8|date|timestamptz|boolean|jsonb"
        }
        ("to_regtype", ..) => "integer|text[]|timestamp with time zone|nothing",
        ("to_regclass", ..) => "nothing|events",
        ("format_type", 1, _) => "-1",
        ("parse_ident", ..) => "Public.\"Events\"|a",
        ("current_setting" | "set_config", 0, _) => "jit",
        ("set_config", 1, _) => "off",
        (_, _, Type::Text) if function.ends_with("_privilege") && at + 1 == types.len() => {
            "select|usage|connect"
        }
        (_, _, Type::Text)
            if function.ends_with("_privilege") || function == "pg_get_serial_sequence" =>
        {
            "events"
        }
        (_, 1.., Type::Text) if matches!(types[0], Type::Json | Type::Jsonb) => {
            "a|a|a|b|c|ab|0|-1|d"
        }
        (_, 1, Type::Int4) if matches!(types[0], Type::Json | Type::Jsonb) => "0|1|-1|2|9",
        (_, 1, Type::Array(_)) if matches!(types[0], Type::Json | Type::Jsonb) => {
            "{}|{a}|{b,1}|{c,d}|{b,-1}|{3,a}|{a,x}|{b,9}|{0}|{c,new}"
        }
        (.., kind) => return values(kind),
    })
}

pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn literal(text: &str, kind: &Type) -> String {
    format!("{}::\"{}\"", quoted(text), kind.catalog_name())
}

pub fn null(kind: &Type) -> String {
    format!("NULL::\"{}\"", kind.catalog_name())
}
